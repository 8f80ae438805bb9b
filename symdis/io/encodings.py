"""Detect the character encoding of text."""

import math

lazy from charset_normalizer import from_bytes

from symdis.io.notes import Notes

UNICODE_ENCODINGS = ("utf_8", "utf_16", "utf_32")
# Baselines for Windows-1252 only. On short text, the library cannot tell reliably which of them is the right one.
REFERENCE_ENCODINGS = ("cp1250", "cp1251", "cp1256", "euc_jp", "euc_kr", "gb2312")
MAX_CHAOS_RATIO = 4  # of Windows-1252 to the best baseline; Western text with many accents reaches about 3
SAMPLE_CHUNK_COUNT = 16
SAMPLE_CHUNK_BYTES = 4096


def detect_encoding(content: bytes, notes: Notes) -> str:
    """Return the Unicode encoding of `content`, or "cp1252". Raise ValueError if another one fits far better."""
    matches = from_bytes(
        content,
        steps=SAMPLE_CHUNK_COUNT,
        chunk_size=SAMPLE_CHUNK_BYTES,
        threshold=math.inf,  # the chaos of a table is mostly that of its punctuation, so only ratios are meaningful
        language_threshold=1,
        cp_isolation=[*UNICODE_ENCODINGS, "cp1252", *REFERENCE_ENCODINGS],
        preemptive_behaviour=False,
    )
    chaos = {encoding: match.chaos for match in matches for encoding in match.could_be_from_charset}
    for encoding in UNICODE_ENCODINGS:
        if encoding in chaos:
            return encoding
    if "cp1252" not in chaos or chaos["cp1252"] > MAX_CHAOS_RATIO * min(chaos.values()):
        raise ValueError(
            "Its text seems to be not UTF-8 or Windows-1252: give its --encoding, such as cp1250 (Central European), "
            "cp1251 (Cyrillic), cp932 (Japanese), gbk (Chinese), cp949 (Korean) or cp1252 (Western)."
        )
    notes.add_warning("Read as Windows-1252. If letters look wrong, give --encoding.")
    return "cp1252"
