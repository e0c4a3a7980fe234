import pytest

from infersweep.inputs.schema import not_one_of
from infersweep.recipes.names import parse_recipe


@pytest.mark.parametrize("key", ["request_rate", "price_per_hour", "e"])
def test_a_far_fetched_key_is_not_suggested(key):
    assert not_one_of("key", key, ["estimate", "api_key_env"]) == f"unknown key {key!r}. Valid: estimate, api_key_env"


def test_a_recipe_like_no_other_gets_the_list_of_forms():
    with pytest.raises(ValueError, match=r"unknown recipe 'awq'\. The forms are: baseline; int8wo"):
        parse_recipe("awq")
