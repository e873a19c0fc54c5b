"""Equations on grids and graphs."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable
from scipy import sparse

from pmde._equations.domains import Domain, Graph, Grid
from pmde._equations.null_spaces import has_full_rank
from pmde._equations.operators import Expression, as_operator, over_nodes
from pmde._fields.covariance import field_covariance
from pmde._fields.design import Design
from pmde._fields.fit import FieldFit, guard
from pmde._fields.nodes import values_rv
from pmde._fields.posterior import (
    FieldPosterior,
    LaplaceFieldPosterior,
    refuse_time_arguments,
)
from pmde._fields.sites import SiteFit
from pmde._fields.term import FieldTerm, own_data
from pmde._inputs.arrays import is_symbolic, require_numbers
from pmde._inputs.axes import names_nodes
from pmde._inputs.frames import Frame
from pmde._inputs.limits import check_kernel_size
from pmde._inputs.types import Data, Dims, Likelihood, Matrix, Tensor
from pmde._inputs.values import Value, columns_over, read_value
from pmde._ops.arrays import apply
from pmde._processes.laplace.screening import check_reordered
from pmde._processes.readings import add_variable, check_errors, check_name, check_new_variable
from pmde._processes.realisations import note_realisation
from pmde._solvers import dense

SOLVERS = ("auto", "banded", "supernodal", "fourier")
MOST_DENSE_NODES = 5000


class FieldSum:
    """A Gaussian process on a domain: one field, or a sum ``a + b`` of independent ones.

    X is coordinates on a grid, with columns matched by name or else by order; labels of a graph's
    nodes; a sparse matrix of linear functionals; or None for the whole domain.
    """

    def __init__(self, terms: tuple[FieldTerm, ...]) -> None:
        self._terms, self._domain = terms, terms[0].domain

    @property
    def name(self) -> str | None:
        """The name of a field; a sum has none."""
        return self._terms[0].name if len(self._terms) == 1 else None

    def __repr__(self) -> str:
        return f"<Field {' + '.join(t.name or 'unnamed' for t in self._terms)} on {self._domain!r}>"

    def __add__(self, other: object) -> "FieldSum":
        if not isinstance(other, FieldSum):
            raise TypeError(
                f"Only fields add to a field, not a {type(other).__name__}. For a constant use "
                "mean=."
            )
        if (
            self._domain is not other._domain
            and self._domain._identity() != other._domain._identity()
        ):
            raise ValueError("The terms of a sum must share their domain. Build them on one.")
        terms = self._terms + other._terms
        bases = [term.basis for term in terms if term.is_flat and term.d]
        if len(bases) > 1 and not has_full_rank(sparse.hstack(bases, format="csr")):
            raise ValueError(
                "The terms of the sum have overlapping flat directions, so no data can tell them "
                "apart. Give all but one of them null='zero'."
            )
        return FieldSum(terms)

    def __radd__(self, other: object) -> "FieldSum":
        return self if isinstance(other, int) and other == 0 else self + other  # for sum()

    def observe(
        self,
        name: str,
        X: Matrix | None,
        y: Data | None = None,
        sigma: Data | None = None,
        *,
        chol: Data | None = None,
        likelihood: Likelihood | None = None,
        offset: Data = 0,
        inputs: Data | None = None,
        unit: Data | None = None,
        unit_dim: str | None = None,
        dims: Dims = None,
        independent: bool = False,
    ) -> FieldPosterior:
        """Add the readings `y` at X to the current model, with the field integrated out.

        NaN in `y` is a missing value, and a `sigma` of 0 is exact. For the whole of a grid, `y`,
        `sigma` and `offset` may have its shape. `likelihood` and `independent` are as in time.
        `chol`, `inputs` and units are refused.
        """
        in_time = {"chol": chol, "inputs": inputs, "unit": unit, "unit_dim": unit_dim}
        check_name(name, y)
        y = read_value("y", y, missing=True)
        fit, posterior, flat = self._fit(X, y, sigma, likelihood, offset, dims, **in_time)
        shape = fit.design.variable_shape(dims) if dims is not None or y.ndim > 1 else fit.y.shape
        dims, model = check_new_variable(name, dims, shape), pm.modelcontext(None)
        # As a constant, NaN stays a missing value; in an array, PyMC would impute it.
        value = pt.as_tensor(fit.y.reshape(shape))
        if is_symbolic(y.data):
            value = flat.data if len(shape) == 1 else flat.data.reshape(shape)
        model.register_rv(fit.random_variable(value, X), name, observed=value, dims=dims)
        note_realisation(name, self._terms, independent)
        return posterior(model.name_for(name), fit)

    def condition(
        self,
        X: Matrix | None,
        y: Data,
        sigma: Data | None = None,
        *,
        chol: Data | None = None,
        likelihood: Likelihood | None = None,
        offset: Data = 0,
        inputs: Data | None = None,
        unit: Data | None = None,
        unit_dim: str | None = None,
        dims: Dims = None,
    ) -> FieldPosterior:
        """The `Posterior` that `observe` returns, with no variable in any model."""
        in_time = {"chol": chol, "inputs": inputs, "unit": unit, "unit_dim": unit_dim}
        check_name("y", y)
        y = read_value("y", y, missing=True)
        fit, posterior, _ = self._fit(X, y, sigma, likelihood, offset, dims, **in_time)
        return posterior(self.name or "y", fit)

    def prior(
        self,
        name: str,
        X: Matrix | None = None,
        *,
        reparameterize: bool = True,
        inputs: Data | None = None,
        unit: Data | None = None,
        unit_dim: str | None = None,
        dims: Dims = None,
    ) -> Variable:
        """Add the field at X to the current model as a latent variable, for any likelihood.

        By default the sampler sees each row's noise, ``{name}_innovations``, and any flat
        directions, ``{name}_flat``; a gradient then costs two factorisations. With
        ``reparameterize=False`` it sees the values, ``{name}_states``, and a fixed operator costs
        none. In a sum, these names hold each term's position.
        """
        refuse_time_arguments(inputs=inputs, unit=unit, unit_dim=unit_dim)
        check_name(name)
        design = Design.read("X", X, self._domain)
        layout = design.layout(dims)
        dims, total = check_new_variable(name, dims, layout.shape), 0.0
        for i, term in enumerate(self._terms):
            prefix = name if len(self._terms) == 1 else f"{name}_{i}"
            if reparameterize:
                # Impossible coefficients move the mean to infinity, making the log density −inf.
                centre = pt.where(term.is_solvable(own_data), 0.0, np.inf)
                z = pm.Normal(f"{prefix}_innovations", centre, shape=term.stencil.shape[0])
                f = term.unfold(own_data, z)[0]
                if term.is_flat and term.d:
                    f += apply(term.basis, pm.Flat(f"{prefix}_flat", shape=term.d))
            else:
                f = pm.modelcontext(None).register_rv(values_rv(term), f"{prefix}_states")
                f = f if term.is_flat else term.centred(f)
            total = total + f
        variable = add_variable(name, guard(self._output(design, total), X), layout, dims)
        variable.tag.pmde_field = self._terms, total
        note_realisation(name, self._terms, True)
        return variable

    def conditional(
        self,
        name: str,
        at: Matrix | None,
        *,
        given: Variable,
        inputs: Data | None = None,
        unit: Data | None = None,
        dims: Dims = None,
    ) -> Variable:
        """The field behind `given`, a variable from `prior`, at the points `at`."""
        refuse_time_arguments(inputs=inputs, unit=unit)
        terms, total = getattr(getattr(given, "tag", None), "pmde_field", (None, None))
        if terms != self._terms:
            raise ValueError("given is not a variable of this field. Pass what its prior returned.")
        design = Design.read("at", at, self._domain)
        layout = design.layout(dims)
        dims = check_new_variable(name, dims, layout.shape)
        return add_variable(name, self._output(design, total), layout, dims)

    def kernel(self, X: Matrix | None = None, Xs: Matrix | None = None) -> np.ndarray:
        """The covariance A(RᵀR)⁺Aᵀ at X and Xs, by dense algebra on up to 5,000 nodes."""
        if self._domain.size > MOST_DENSE_NODES:
            raise ValueError(
                f"kernel is dense, and the domain has {self._domain.size} nodes; the limit is "
                f"{MOST_DENSE_NODES}. Use a coarser domain, or precision."
            )
        left = Design.read("X", X, self._domain).matrix
        right, total = left if Xs is None else Design.read("Xs", Xs, self._domain).matrix, 0.0
        check_kernel_size(left.shape[0], right.shape[0])
        for term in self._terms:
            U, V = term.dense_factor(*self._rows(term))[0], term.basis.toarray()
            a, b = (dense.loadings(U, V, A) for A in (left, right))
            total = total + a.T @ b
        return np.asarray(total)

    def cov_func(self) -> pm.gp.cov.Covariance:
        """The kernel as a covariance function for `pm.gp`, differentiable in the coefficients.

        It is refused with flat directions. Its X has a column for each axis, or one for the node.
        """
        return field_covariance(self._terms)

    def null_space(self, X: Matrix | None = None) -> np.ndarray:
        """The flat directions at X, in columns that are orthonormal over the whole domain."""
        A = Design.read("X", X, self._domain).matrix
        return np.hstack(
            [(A @ term.basis[:, : term.d * term.is_flat]).toarray() for term in self._terms]
        )

    def regularizer(self, X: None = None) -> tuple[sparse.csr_array, np.ndarray]:
        """The sparse R and the u for which the values less `mean` have density ∝ exp(−½‖Rf − u‖²).

        For a sum, R is block diagonal over the terms.
        """
        if X is not None:
            raise ValueError("X is given, but a field's R is over its whole domain. Leave X out.")
        Rs, us = zip(*map(self._rows, self._terms), strict=True)
        return sparse.csr_array(sparse.block_diag(Rs)), np.concatenate(us)

    def precision(self, X: None = None) -> sparse.csr_array:
        """RᵀR, for the R of `regularizer`."""
        R = self.regularizer(X)[0]
        return sparse.csr_array(R.T @ R)

    def _fit(
        self,
        X: Matrix | None,
        y: Value,
        sigma: Data | None,
        likelihood: Likelihood | None,
        offset: Data,
        dims: Dims,
        **in_time: Data | None,
    ) -> tuple[FieldFit, type[FieldPosterior], Value]:
        """The fit, its kind of posterior, and `y` in the order of the fit's rows."""
        refuse_time_arguments(**in_time)
        check_errors(sigma, None, likelihood)
        design = Design.read("X", X, self._domain)
        declared, given = design.declared(dims), y.shape
        order = design.order_of("dims", declared)
        y = y.following(declared if order is not None else (), design.axes)
        own = design.order_of("y", y.axes) if design.axes else None
        # What has no labels follows y, and so do the arrays inside a likelihood.
        like = y.axes if own is not None or names_nodes(y.axes, design.axes) else ()
        if likelihood is not None and dims is None and y.ndim == len(design.shape):
            order = own
        design = design.reordered(order)
        flat = design.by_row("y", y)
        if order is None and not names_nodes(declared, design.axes):
            Frame(design.rows).check_dims(dims)
        offset = design.by_row("offset", offset, like)
        if likelihood is None:
            sigma = design.by_row("sigma", sigma, like)
            return FieldFit(self._terms, design, flat, sigma, offset), FieldPosterior, flat
        given = design.variable_shape(None) if len(given) == len(design.shape) else given
        fit = SiteFit(self._terms, design, flat, likelihood, offset, given)
        if not np.array_equal(() if own is None else own, () if order is None else order):
            check_reordered(fit.laplace.family)
        return fit, LaplaceFieldPosterior, flat

    def _rows(self, term: FieldTerm) -> tuple[sparse.csr_array, np.ndarray]:
        entries, u = term.rows(own_data)
        require_numbers(entries, u)
        return term.stencil.matrix(entries), u

    def _output(self, design: Design, f: Tensor) -> Tensor:
        return apply(design.matrix, f) + design.level(self._terms, own_data)


class Field(FieldSum):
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
        if not isinstance(domain, Grid | Graph):
            raise TypeError(
                f"domain is a {type(domain).__name__}. Wrap it in pmde.Grid or pmde.Graph."
            )
        for argument, value, choices in [
            ("null", null, ("flat", "zero")),
            ("solver", solver, SOLVERS),
        ]:
            if not isinstance(value, str) or value not in choices:
                raise ValueError(f"{argument} must be one of {choices}, not {value!r}.")
        term = FieldTerm(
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
