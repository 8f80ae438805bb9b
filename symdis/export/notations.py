"""The markup of LaTeX and MathML. Column names are escaped, so they are typeset as text whatever they contain.

The LaTeX needs only amsmath, and browsers render the MathML without scripts or network access.
"""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from html import escape
from itertools import batched, groupby
from typing import NamedTuple

from symdis.formula.nodes import Operator

MAX_LINES_PER_ENVIRONMENT = 200  # TeX holds a whole environment in memory


class Line(NamedTuple):
    left_side: str | None  # the symbol that is defined, "" for d(x, y), or None for a continuation line
    content: str


class Notation(ABC):
    """The markup that a notation needs in addition to the templates of the operator table."""

    plus: str
    minus: str
    comma: str
    thin_space: str
    ellipsis: str
    parentheses_template: str
    call_opening_template: str  # over a function name, for a call that spans lines
    call_closing: str
    protected_division_note: str

    @abstractmethod
    def get_template(self, operator: Operator) -> str:
        """Return this notation's entry in the operator table."""

    @abstractmethod
    def format_number(self, mantissa: str, exponent: int | None) -> str:
        """Return `mantissa` × 10^`exponent`, or `mantissa` alone if `exponent` is None."""

    @abstractmethod
    def format_symbol(self, letter: str, subscript: str | int) -> str:
        """Return `letter`, which is "Δ", "δ" or "f", with a subscript. A string subscript is escaped."""

    @abstractmethod
    def format_text(self, text: str) -> str:
        """Return `text`, escaped, for use in math mode."""

    @abstractmethod
    def format_lines(self, lines: Sequence[Line]) -> str:
        """Return `lines` as one aligned block."""


_LATEX_LETTERS = {"Δ": r"\Delta", "δ": r"\delta", "f": "f"}

# These are typeset in math mode, where pdflatex and notebooks render them alike.
_LATEX_MATH_CHARACTERS = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    **{character: f"{{{character}}}" for character in "<>|"},
    **{"\\": r"\backslash ", "^": r"{\wedge}", "~": r"{\sim}", "`": r"\grave{}", "°": r"{}^\circ "},
    **{"µ": r"\mu ", "²": "{}^2", "³": "{}^3", "±": r"{\pm}", "×": r"{\times}", "·": r"{\cdot}"},
    **{"‰": r"\%_0", "≤": r"{\le}", "≥": r"{\ge}", "−": "{-}", "–": "{-}", "λ": r"\lambda ", "Λ": r"\Lambda "},
    **{letter: f"\\{unicodedata.name(letter).split()[-1].lower()} " for letter in "αβγδεζηθικμνξπρστυφχψω"},
    **{letter: f"\\{unicodedata.name(letter).split()[-1].title()} " for letter in "ΓΔΘΞΠΣΥΦΨΩ"},
}
# The characters that pdflatex supports in its default font encoding.
_PDFLATEX_CHARACTER_PATTERN = re.compile(r"[ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿĀ-ăĆ-ďĒ-ėĚ-ģİıĹĺĽľŁ-ňŌ-œŔ-ťŨ-űŹ-ž]")

_LATEX_DOCUMENT_TEMPLATE = r"""\documentclass{article}
\usepackage{amsmath}
\usepackage[margin=2cm]{geometry}
\allowdisplaybreaks
\begin{document}
%s
%s
\end{document}
"""


class Latex(Notation):
    """LaTeX. With `unicode`, characters that pdflatex lacks are kept, for XeLaTeX and notebooks."""

    plus = " + "
    minus = " - "
    comma = ", "
    thin_space = r"\,"
    ellipsis = r"\dots"
    parentheses_template = r"\left({0}\right)"
    call_opening_template = r"\{0}\bigl("
    call_closing = r"\bigr)"
    protected_division_note = r"\text{where } a/0 = 1"

    def __init__(self, unicode: bool) -> None:
        self._unicode = unicode

    def get_template(self, operator: Operator) -> str:
        return operator.latex

    def format_number(self, mantissa: str, exponent: int | None) -> str:
        return mantissa if exponent is None else rf"{mantissa} \times 10^{{{exponent}}}"

    def format_symbol(self, letter: str, subscript: str | int) -> str:
        if isinstance(subscript, str):
            subscript = self.format_text(subscript)
        return f"{_LATEX_LETTERS[letter]}_{{{subscript}}}"

    def format_text(self, text: str) -> str:
        parts = []
        for is_math, characters in groupby(unicodedata.normalize("NFC", text), _LATEX_MATH_CHARACTERS.__contains__):
            if is_math:
                parts += [_LATEX_MATH_CHARACTERS[character] for character in characters]
            else:
                parts.append(rf"\text{{{''.join(map(self._transliterate_character, characters))}}}")
        return "".join(parts)

    def _transliterate_character(self, character: str) -> str:
        if self._unicode or _PDFLATEX_CHARACTER_PATTERN.match(character):
            return character
        base_character = unicodedata.normalize("NFKD", character)[0]
        if base_character.isascii() and base_character.isalnum():
            return base_character
        return f"[U+{ord(character):04X}]"

    def format_lines(self, lines: Sequence[Line]) -> str:
        if len(lines) == 1:
            return f"d(x, y) = {lines[0].content}"
        return self._format_environment("aligned", lines)

    def format_document(self, lines: Sequence[Line], *, has_categorical: bool, has_missing_distances: bool) -> str:
        """Return a complete document, which breaks across pages and explains the symbols."""
        sentences = [r"Here $\Delta_c = |x_c - y_c|$ is the difference between the rows $x$ and $y$ in $c$."]
        if has_categorical:
            sentences.append(r"For a categorical column, $\delta_c$ is 0 if they agree and 1 if not.")
        if has_missing_distances:
            sentences.append("Where a value is missing, a typical difference stands in.")
        batches = batched(lines, MAX_LINES_PER_ENVIRONMENT, strict=False)
        environments = [self._format_environment("align*", batch) for batch in batches]
        return _LATEX_DOCUMENT_TEMPLATE % ("\n".join(environments), "\n".join(sentences))

    def _format_environment(self, environment: str, lines: Sequence[Line]) -> str:
        rows = []
        for left_side, content in lines:
            if left_side is None:
                rows.append(rf"&\quad {{}}{content}")
            else:
                rows.append(f"{left_side or 'd(x, y)'} &= {content}")
        body = " \\\\\n".join(rows)
        return f"\\begin{{{environment}}}\n{body}\n\\end{{{environment}}}"


_MATHML_LEFT_SIDE = "<mi>d</mi><mrow><mo>(</mo><mi>x</mi><mo>,</mo><mi>y</mi><mo>)</mo></mrow>"
_MATHML_ROW_TEMPLATE = (
    '<mtr><mtd style="text-align:right;text-align:-webkit-right;padding-right:0">{}</mtd>'
    '<mtd style="text-align:left;padding-left:0"><mrow>{}</mrow></mtd></mtr>'
)


class MathML(Notation):
    plus = "<mo>+</mo>"
    minus = "<mo>−</mo>"
    comma = "<mo>,</mo>"
    thin_space = '<mspace width="0.17em"></mspace>'
    ellipsis = "<mi>⋯</mi>"
    parentheses_template = "<mrow><mo>(</mo>{0}<mo>)</mo></mrow>"
    call_opening_template = '<mi>{0}</mi><mo stretchy="false">(</mo>'
    call_closing = '<mo stretchy="false">)</mo>'
    protected_division_note = "<mtext>where&#160;</mtext><mi>a</mi><mn>/0</mn><mo>=</mo><mn>1</mn>"

    def get_template(self, operator: Operator) -> str:
        return operator.mathml

    def format_number(self, mantissa: str, exponent: int | None) -> str:
        power = "" if exponent is None else f"<mo>×</mo><msup><mn>10</mn><mn>{exponent}</mn></msup>"
        return f"<mn>{mantissa}</mn>{power}".replace("-", "−")

    def format_symbol(self, letter: str, subscript: str | int) -> str:
        subscript_element = self.format_text(subscript) if isinstance(subscript, str) else f"<mn>{subscript}</mn>"
        attributes = "" if letter == "f" else ' mathvariant="normal"'
        return f"<msub><mi{attributes}>{letter}</mi>{subscript_element}</msub>"

    def format_text(self, text: str) -> str:
        return f"<mtext>{escape(text)}</mtext>"

    def format_lines(self, lines: Sequence[Line]) -> str:
        rows = []
        for left_side, content in lines:
            if left_side is None:
                rows.append(_MATHML_ROW_TEMPLATE.format("", f'<mspace width="1.5em"></mspace>{content}'))
            else:
                right_side = f'<mo form="infix">=</mo><mrow>{content}</mrow>'
                rows.append(_MATHML_ROW_TEMPLATE.format(left_side or _MATHML_LEFT_SIDE, right_side))
        table = f'<mtable displaystyle="true">{"".join(rows)}</mtable>'
        return f'<math xmlns="http://www.w3.org/1998/Math/MathML" display="block">{table}</math>'
