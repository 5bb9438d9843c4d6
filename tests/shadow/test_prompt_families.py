import random

import pytest

from tracegrad_pipeline.shadow.prompt_families import PromptFamilies
from tracegrad_pipeline.text import prompt_hash

RULES = "You are the support agent of a shop. You are talking to {}.\n- Look up the order.\n- Keep answers {}.\n"
NAMES = ["Zoë", "Ana of Porto", "Bo", "李", "Kim", "Noor", "Ivo", ""]


def groups(texts, template=None):
    families = PromptFamilies(template)
    families.learn(texts)
    hashes = [families.hash_of(text) or prompt_hash(text) for text in texts]
    return [list(dict.fromkeys(hashes)).index(each) for each in hashes]


@pytest.mark.parametrize("seed", range(20))
def test_renderings_share_a_bucket_and_an_edit_starts_another(seed):
    draw = random.Random(seed)
    newer, older = (
        [RULES.format(name, length) for name in [*draw.sample(NAMES, 6), *draw.choices(NAMES, k=draw.randrange(12))]]
        for length in ("long", "short")
    )
    assert groups(newer + older) == [0] * len(newer) + [1] * len(older)


@pytest.mark.parametrize(
    ("lengths", "expected"),
    [
        ("aaa", [0, 0, 0]),
        ("abbb", [0, 1, 1, 1]),
        ("ababab", [0, 1, 0, 1, 0, 1]),
        ("aaabbbccc", [0, 0, 0, 1, 1, 1, 2, 2, 2]),
    ],
)
def test_fixed_prompts_keep_their_own_buckets(lengths, expected):
    assert groups([RULES.format("a customer", length) for length in lengths]) == expected


def test_a_date_is_no_edit():
    texts = [
        RULES.format(f"a customer on 2026-03-0{day}", length) for day, length in zip("43321", "aaabb", strict=True)
    ]
    assert groups(texts) == [0, 0, 0, 1, 1]


def test_the_steps_template_settles_it_for_two_sessions():
    texts = [RULES.format(name, "short") for name in NAMES[:2]]
    texts.append(texts[0] + "- Sign off.\n")
    assert groups(texts, RULES.format("{customer}", "short")) == [0, 0, 1]
