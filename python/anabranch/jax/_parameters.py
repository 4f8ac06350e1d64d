"""The parameters of primitives that their rules do not name.

A rule honours the parameters in its signature. Any other is an error unless it is listed here, so
one that a later JAX adds cannot be overlooked.
"""

from collections.abc import Collection
from typing import Any

from anabranch.jax._types import unsupported

_PLACEMENT = "sharding", "out_sharding", "memory_space"
"""Where a result lies. Any primitive may say so."""

_WITHOUT_EFFECT = {
    # Placement, names, and advice to XLA.
    "jit": """compiler_options_kvs ctx_mesh donated_invars in_layouts in_shardings inline
        keep_unused name out_layouts out_shardings""",
    "remat2": "differentiated policy prevent_cse",
    "composite": "attributes name version",
    "name": "name",
    "device_put": "copy_semantics devices srcs",
    "reshard": "concrete_mesh dst_sharding",
    "sharding_constraint": "context_mesh layout unconstrained_dims",
    "scan": "unroll ft_out",
    "shard_map": "check_vma in_specs manual_axes newly_manual_axes out_specs",
    # Which devices take part, when there is one.
    **dict.fromkeys(["psum", "pmax", "pmin"], "axis_index_groups"),
    "pvary": "axes",
    **dict.fromkeys(["axis_index", "ppermute"], "axis_name"),
    **dict.fromkeys(
        ["all_gather", "all_gather_invariant", "all_to_all", "reduce_scatter"],
        """all_gather_dimension axis_index_groups axis_name axis_size concat_axis
        scatter_dimension split_axis tiled""",
    ),
    # Callbacks all run in order, and `vmap` has been applied.
    "pure_callback": "result_avals vmap_method",
    "io_callback": "ordered result_avals",
    "debug_callback": "effect partitioned",
    "debug_print": "ordered partitioned",
    "qr": "use_magma",
    "svd": "algorithm",
    "eig": "enable_eigvec_derivs implementation",
    # Promises that only allow a faster way.
    "gather": "indices_are_sorted unique_indices",
    "scatter": "indices_are_sorted unique_indices update_consts",
    # Leave to be less exact, which is not taken.
    "sort": "is_stable",
    "top_k": "is_stable",
    "eigh": "algorithm sort_eigenvalues",
    "approx_top_k": "aggregate_to_topk k recall_target reduction_input_size_override",
    # What the primitive's name, or the types of its operands and results, already say.
    **dict.fromkeys(
        ["scatter-add", "scatter-sub", "scatter-mul", "scatter-max", "scatter-min"],
        "indices_are_sorted unique_indices update_consts update_jaxpr",
    ),
    "convert_element_type": "weak_type",
    "conj": "input_dtype",
    "dot_general": "preferred_element_type",
    "conv_general_dilated": "feature_group_count preferred_element_type",
    "empty": "dtype shape",
    "empty2": "dtype",
    "reduce": "computation",
    "random_wrap": "impl",
    # Rules for transformations, which JAX itself applies.
    "custom_jvp_call": "jvp_jaxpr_fun symbolic_zeros",
    "custom_vjp_call": "bwd fwd_jaxpr_thunk out_trees symbolic_zeros",
    "custom_vmap_call": "in_tree out_tree rule",
    "linear_call": "num_res transpose_thunk",
}

_ONLY_IF_OFF = {"tridiagonal_solve": "perturb_singular"}


def check_parameters(primitive: str, params: dict[str, Any], honoured: Collection[str]) -> None:
    for name, value in params.items():
        if name in honoured or name in _PLACEMENT:
            continue
        tables = [_WITHOUT_EFFECT, *[_ONLY_IF_OFF] * (value is False)]
        if not any(name in table.get(primitive, "").split() for table in tables):
            raise unsupported(f"the JAX primitive '{primitive}' with {name}={value!r:.60}")
