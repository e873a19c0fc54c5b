"""The dimensions and labels of PyMC variables, which the model holds and not the variable."""

from collections.abc import Hashable, Iterable
from weakref import WeakSet

import pandas as pd
import pymc as pm
from pytensor.compile.ops import ViewOp
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import Subtensor
from pytensor.xtensor.basic import TensorFromXTensor
from pytensor.xtensor.type import XTensorType

from pmde._inputs.arrays import INTERPRETED
from pmde._inputs.axes import Axis
from pmde._inputs.types import Dims, Tensor

_UNKNOWN = Axis()
# A variable may be used after its model's `with` block has ended.
_MODELS: WeakSet[pm.Model] = WeakSet()


def open_model() -> pm.Model | None:
    """The current model, if there is one."""
    model = pm.Model.get_context(error_if_none=False, allow_block_model_access=True)
    if not isinstance(model, pm.Model):
        return None
    _MODELS.add(model)
    return model


def model_axis(model: pm.Model | None, dim: Hashable) -> Axis:
    """A dimension of a model, as far as the model knows it."""
    if model is None or dim not in model.dim_lengths:
        return Axis(dim=dim)
    if (labels := model.coords.get(dim)) is None:
        return Axis(int(model.dim_lengths[dim].eval(mode=INTERPRETED)), dim=dim)
    return Axis(len(labels), pd.Index(labels), dim)


def declared_axes(dims: Dims) -> tuple[Axis, ...]:
    """The axes that `dims` gives a new variable of the current model."""
    names = [dims] if isinstance(dims, str) else () if dims is None else dims
    return tuple(model_axis(open_model(), dim) for dim in names)


def model_coords() -> dict[Hashable, pd.Index]:
    """The coordinates of the current model, if there is one."""
    model = open_model()
    axes = {dim: model_axis(model, dim) for dim in (model.coords if model else ())}
    return {dim: pd.RangeIndex(x.size) if x.labels is None else x.labels for dim, x in axes.items()}


def _declared(variable: Variable) -> tuple[Axis, ...] | None:
    """The axes of a variable that was made with `dims`. It keeps them, to outlive its model."""
    for model in (open_model(), *_MODELS) if variable.name else ():
        if model is not None and model.named_vars.get(variable.name) is variable:
            if dims := model.named_vars_to_dims.get(variable.name):
                variable.tag.pmde_axes = tuple(model_axis(model, dim) for dim in dims)
            break
    return getattr(variable.tag, "pmde_axes", None)


def coords_of(tensors: Iterable[Tensor]) -> dict[Hashable, pd.Index]:
    """The coordinates of the variables that `tensors` are made from."""
    sources = ancestors([x for x in tensors if isinstance(x, Variable)])
    axes = (axis for x in sources for axis in _declared(x) or ())
    return {axis.dim: axis.labels for axis in axes if axis.labels is not None}


def _common(axes: list[Axis]) -> Axis:
    named = {axis.dim: axis for axis in axes if axis.dim is not None}
    return named.popitem()[1] if len(named) == 1 else _UNKNOWN


def _inferred(variable: Variable, inputs: list[tuple[Axis, ...]]) -> list[Axis]:
    """The axes of an operation's result, where it keeps the order of its inputs' entries."""
    op = variable.owner.op
    if isinstance(op, Elemwise):
        return [_common(list(axes)) for axes in zip(*inputs, strict=True)]
    if isinstance(op, DimShuffle):
        return [_UNKNOWN if i == "x" else inputs[0][i] for i in op.new_order]
    if isinstance(op, ViewOp | SpecifyShape | TensorFromXTensor):
        return list(inputs[0])
    if isinstance(op, Dot):
        return [*inputs[0][:-1], *inputs[1][1:]]
    if isinstance(op, Subtensor):
        pairs = zip(op.idx_list, inputs[0], strict=False)
        kept = [x if i == slice(None) else _UNKNOWN for i, x in pairs if isinstance(i, slice)]
        return [*kept, *inputs[0][len(op.idx_list) :]]
    return [_UNKNOWN] * getattr(variable.type, "ndim", 0)


def variable_axes(variable: Variable) -> tuple[Axis, ...]:
    """The axes of a variable made with `dims`, or of an expression of such variables."""
    known = {x: axes for x in ancestors([variable]) if (axes := _declared(x)) is not None}
    by_name = {axis.dim: axis for axes in known.values() for axis in axes}

    def look_up(x: Variable) -> tuple[Axis, ...]:
        if isinstance(x.type, XTensorType):
            return tuple(by_name.get(dim) or model_axis(open_model(), dim) for dim in x.type.dims)
        return known.get(x) or (_UNKNOWN,) * getattr(x.type, "ndim", 0)

    for node in toposort([variable], blockers=list(known)):
        for x in node.outputs:
            known.setdefault(x, tuple(_inferred(x, list(map(look_up, node.inputs)))))
    return look_up(variable)
