"""Equations on grids and graphs."""

from pmde._domains.domain import Domain
from pmde._equations.operators import Expression, as_operator, over_nodes
from pmde._inputs.types import Data, Matrix
from pmde._inputs.values import columns_over, read_value
from pmde._model.field.equation import DomainEquation
from pmde._processes.process import Process

SOLVERS = ("auto", "banded", "supernodal", "fourier")


class Field(Process[DomainEquation]):
    """The equation operator·f = forcing + noise·w on a grid or a graph.

    Every coefficient may be a number or a PyMC variable, scalar or with one value for each node.

    Parameters
    ----------
    operator
        A polynomial in ``D["x"]``, `laplacian`, `gradient`, `hessian` and `Operator`. A list
        stacks rows.
    domain
        A `Grid` or a `Graph`.
    noise
        A row's standard deviation is `noise` on a graph, and `noise`/√(cell volume) on a grid.
    forcing
        The right-hand side. The prior mean is the least-squares solution.
    mean
        Added to the output.
    null
        For an operator with a null space: ``"flat"`` has density 1 in an orthonormal basis of it,
        and ``"zero"`` makes the field orthogonal to it.
    scaled
        Rescale each connected component so that the geometric mean of its variances is `noise`².
    null_basis
        Columns that span the null space, for a singular operator whose null space is not known.
    solver
        ``"banded"``, ``"supernodal"`` or ``"fourier"``, in place of the automatic choice.
    max_memory
        The most bytes that a factor may take. A larger one is refused before it is allocated.
    name
        Picks this term out of a sum.

    Examples
    --------
    >>> from pmde import Field, Graph, gradient
    >>> path = Graph.from_edges(["a", "b"], ["b", "c"])
    >>> Field(gradient, path).condition(["a", "c"], [1, 3], sigma=0).predict()["mean"].values
    array([1., 2., 3.])
    """

    def __init__(
        self,
        operator: Expression | Matrix,
        domain: Domain,
        noise: Data = 1,
        *,
        forcing: Data | None = None,
        mean: Data = 0,
        null: str = "flat",
        scaled: bool = False,
        null_basis: Data | None = None,
        solver: str = "auto",
        max_memory: float = 8e9,
        name: str | None = None,
    ) -> None:
        if not isinstance(domain, Domain):
            raise TypeError(
                f"domain is a {type(domain).__name__}. Wrap it in pmde.Grid or pmde.Graph."
            )
        for argument, value, choices in [
            ("null", null, ("flat", "zero")),
            ("solver", solver, SOLVERS),
        ]:
            if not isinstance(value, str) or value not in choices:
                raise ValueError(f"{argument} must be one of {choices}, not {value!r}.")
        term = DomainEquation(
            over_nodes(as_operator(operator, "operator"), domain._axes),
            domain,
            read_value("noise", noise).over(domain._axes),
            forcing=read_value("forcing", 0 if forcing is None else forcing).over(domain._axes),
            mean=read_value("mean", mean).over(domain._axes),
            null=null,
            scaled=scaled,
            null_basis=columns_over("null_basis", null_basis, domain._axes),
            solver=solver,
            max_memory=max_memory,
            name=name,
        )
        super().__init__((term,))
