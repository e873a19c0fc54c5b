"""Equations on grids and graphs."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import sparse

from pmde._equations.domains import Domain, Graph, Grid
from pmde._equations.null_spaces import has_full_rank
from pmde._fields.covariance import field_covariance
from pmde._fields.design import Design
from pmde._fields.fit import FieldFit, guard
from pmde._fields.nodes import values_rv
from pmde._fields.posterior import (
    FieldPosterior,
    LaplaceFieldPosterior,
    refuse_time_arguments,
    variable_shape,
)
from pmde._fields.sites import SiteFit
from pmde._fields.term import FieldTerm, own_data
from pmde._inputs.arrays import is_symbolic, require_numbers
from pmde._ops.arrays import apply
from pmde._processes.readings import check_new_variable, read_errors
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

    def __add__(self, other: Any) -> "FieldSum":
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

    def __radd__(self, other: Any) -> "FieldSum":
        return self if isinstance(other, int) and other == 0 else self + other  # for sum()

    def observe(
        self,
        name: str,
        X: Any,
        y: Any,
        sigma: Any = None,
        *,
        chol: Any = None,
        likelihood: Any = None,
        offset: Any = 0,
        inputs: Any = None,
        unit: Any = None,
        unit_dim: str | None = None,
        dims: Any = None,
    ) -> FieldPosterior:
        """Add the readings `y` at X to the current model, with the field integrated out.

        NaN in `y` is a missing value, and a `sigma` of 0 is exact. For the whole of a grid, `y`,
        `sigma` and `offset` may have its shape. `likelihood` is as in time. `chol`, `inputs` and
        units are refused.
        """
        in_time = {"chol": chol, "inputs": inputs, "unit": unit, "unit_dim": unit_dim}
        fit, posterior = self._fit(X, y, sigma, likelihood, offset, **in_time)
        shape = (
            variable_shape(fit.design, dims) if dims is not None or np.ndim(y) > 1 else fit.y.shape
        )
        dims, model = check_new_variable(name, dims, shape), pm.modelcontext(None)
        # As a constant, NaN stays a missing value; in an array, PyMC would impute it.
        value = pt.as_tensor(fit.y.reshape(shape))
        if is_symbolic(y):
            value = y if y.ndim == len(shape) else y.reshape(shape)
        model.register_rv(fit.random_variable(value, X), name, observed=value, dims=dims)
        return posterior(model.name_for(name), fit)

    def condition(
        self,
        X: Any,
        y: Any,
        sigma: Any = None,
        *,
        chol: Any = None,
        likelihood: Any = None,
        offset: Any = 0,
        inputs: Any = None,
        unit: Any = None,
        unit_dim: str | None = None,
        dims: Any = None,
    ) -> FieldPosterior:
        """The `Posterior` that `observe` returns, with no model. `dims` is then unused."""
        in_time = {"chol": chol, "inputs": inputs, "unit": unit, "unit_dim": unit_dim}
        fit, posterior = self._fit(X, y, sigma, likelihood, offset, **in_time)
        return posterior(self.name or "y", fit)

    def prior(
        self,
        name: str,
        X: Any = None,
        *,
        reparameterize: bool = True,
        inputs: Any = None,
        unit: Any = None,
        unit_dim: str | None = None,
        dims: Any = None,
    ) -> Any:
        """Add the field at X to the current model as a latent variable, for any likelihood.

        By default the sampler sees each row's noise, ``{name}_innovations``, and any flat
        directions, ``{name}_flat``; a gradient then costs two factorisations. With
        ``reparameterize=False`` it sees the values, ``{name}_states``, and a fixed operator costs
        none. In a sum, these names hold each term's position.
        """
        refuse_time_arguments(inputs=inputs, unit=unit, unit_dim=unit_dim)
        design = Design.read("X", X, self._domain)
        shape = variable_shape(design, dims)
        dims, total = check_new_variable(name, dims, shape), 0.0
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
        variable = pm.Deterministic(
            name, guard(self._output(design, total), X).reshape(shape), dims=dims
        )
        variable.tag.pmde_field = self._terms, total
        return variable

    def conditional(
        self,
        name: str,
        at: Any,
        *,
        given: Any,
        inputs: Any = None,
        unit: Any = None,
        dims: Any = None,
    ) -> Any:
        """The field behind `given`, a variable from `prior`, at the points `at`."""
        refuse_time_arguments(inputs=inputs, unit=unit)
        terms, total = getattr(getattr(given, "tag", None), "pmde_field", (None, None))
        if terms != self._terms:
            raise ValueError("given is not a variable of this field. Pass what its prior returned.")
        design = Design.read("at", at, self._domain)
        shape = variable_shape(design, dims)
        dims = check_new_variable(name, dims, shape)
        return pm.Deterministic(name, self._output(design, total).reshape(shape), dims=dims)

    def kernel(self, X: Any = None, Xs: Any = None) -> np.ndarray:
        """The covariance A(RᵀR)⁺Aᵀ at X and Xs, by dense algebra on up to 5,000 nodes."""
        if self._domain.size > MOST_DENSE_NODES:
            raise ValueError(
                f"kernel is dense, and the domain has {self._domain.size} nodes; the limit is "
                f"{MOST_DENSE_NODES}. Use a coarser domain, or precision."
            )
        left = Design.read("X", X, self._domain).matrix
        right, total = left if Xs is None else Design.read("Xs", Xs, self._domain).matrix, 0.0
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

    def null_space(self, X: Any = None) -> np.ndarray:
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
        self, X: Any, y: Any, sigma: Any, likelihood: Any, offset: Any, **in_time: Any
    ) -> tuple[FieldFit, type[FieldPosterior]]:
        refuse_time_arguments(**in_time)
        read_errors(sigma, None, likelihood, 1)
        if likelihood is None:
            return FieldFit(self._terms, X, y, sigma, offset), FieldPosterior
        return SiteFit(self._terms, X, y, likelihood, offset), LaplaceFieldPosterior

    def _rows(self, term: FieldTerm) -> tuple[sparse.csr_array, np.ndarray]:
        entries, u = term.rows(own_data)
        require_numbers(entries, u)
        return term.stencil.matrix(entries), u

    def _output(self, design: Design, f: Any) -> Any:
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
        operator: Any,
        domain: Domain,
        noise: Any = 1,
        *,
        forcing: Any = None,
        mean: Any = 0,
        null: str = "flat",
        scaled: bool = False,
        null_basis: Any = None,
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
            operator,
            domain,
            noise,
            forcing=forcing,
            mean=mean,
            null=null,
            scaled=scaled,
            null_basis=null_basis,
            solver=solver,
            max_memory=max_memory,
            name=name,
        )
        super().__init__((term,))
