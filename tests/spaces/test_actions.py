import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from rlgumbel.spaces.actions import ActionCodec

shapes = st.lists(st.integers(1, 3), min_size=1, max_size=2).map(tuple)
arrays = st.one_of(
    st.builds(lambda n, start: spaces.Discrete(n, start=start), st.integers(1, 4), st.integers(-2, 2)),
    shapes.map(spaces.MultiBinary),
    shapes.map(lambda shape: spaces.MultiDiscrete(np.arange(np.prod(shape)).reshape(shape) + 1, start=-np.ones(shape))),
)
any_space = st.recursive(
    arrays,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("abc"), inner, min_size=1).map(spaces.Dict)
    ),
    max_leaves=4,
)


@given(any_space)
def test_every_row_of_indices_is_a_different_action_in_the_space(space):
    codec = ActionCodec(space)
    indices = np.unique(np.random.default_rng(0).integers(codec.sizes, size=(20, len(codec.sizes))), axis=0)
    actions = codec.decode(indices)
    assert all(space.contains(action) for action in actions)
    assert len({spaces.flatten(space, action).tobytes() for action in actions}) == len(indices)
    masks = np.hstack([np.eye(size, dtype=bool)[column] for size, column in zip(codec.sizes, indices.T, strict=True)])
    assert codec.are_legal(actions, masks) and not codec.are_legal(actions, ~masks)


@pytest.mark.parametrize("mask", [[0, 1, 1, 0, 1], ([0, 1], [1, 0, 1]), {"b": np.array([1, 0, 1]), "a": (False, True)}])
def test_flat_per_factor_and_keyed_masks_read_alike(mask):
    codec = ActionCodec(spaces.Dict({"a": spaces.Discrete(2), "b": spaces.Discrete(3)}))
    assert codec.masks([mask]).tolist() == [[False, True, True, False, True]]


def test_a_wholly_masked_factor_keeps_its_first_choice_and_the_users_array_is_untouched():
    given = np.array([[False, False, False, True, False]])
    assert ActionCodec(spaces.MultiDiscrete([2, 3])).masks(given).tolist() == [[True, False, False, True, False]]
    assert not given[0, 0]


def test_a_mask_of_the_wrong_size_is_explained():
    with pytest.raises(ValueError, match="two for a bit"):
        ActionCodec(spaces.MultiBinary(3)).masks([[1, 1, 1]])
