from itertools import product

import pytest

from symdis.utils.messages import MAX_LABEL_LENGTH, format_column_labels


@pytest.mark.parametrize(
    "template",
    [
        "How satisfied are you with the following aspects of our company? {} - {}",
        "Please rate the {} at the {} on a scale from one to five, where five is best",
        "survey_2024_wave_3_satisfaction_with_{}_at_{}_in_the_last_twelve_months",
    ],
)
def test_shortened_labels_keep_the_words_that_differ(template):
    word_pairs = list(product(["staff", "food"], ["airport", "hotel", "hostel"]))
    labels = format_column_labels([template.format(*words) for words in word_pairs])
    for label, words in zip(labels, word_pairs, strict=True):
        assert len(label) <= MAX_LABEL_LENGTH
        assert all(word in label for word in words)


def test_labels_are_unique_if_names_are_equal_or_prefixes_of_each_other():
    labels = format_column_labels(["q" * 60, "q" * 60, "q" * 60 + "a", "q" * 60 + "b", "q", ""])
    assert len(set(labels)) == len(labels)
