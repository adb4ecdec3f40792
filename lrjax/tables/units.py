"""Numbers written with a currency or another unit, such as $7,360.53, 12% and 70 kg."""

from typing import Any

import pyarrow.compute as pc

CURRENCY = r"[A-Z]{0,3}\p{Sc}|USD|EUR|GBP|CHF|INR|JPY|CNY|CAD|AUD|SEK|NOK|DKK|Rs\.?|[Kk]r\.?"
_SUFFIX = rf"{CURRENCY}|%|‰|°\pL?|\pL[\pL\p{{Zs}}°/%.²³]{{0,15}}"
_SIGN = "[-+\u2212]?"
_MAGNITUDE = r"[.,]?\d(?:[\d\p{Zs}.,']*\d)?"
_QUANTITY = (
    rf"^(?P<outer_sign>{_SIGN})\p{{Zs}}*(?P<prefix>{CURRENCY})?\p{{Zs}}*"
    rf"(?P<inner_sign>{_SIGN})(?P<magnitude>{_MAGNITUDE})\p{{Zs}}*(?P<suffix>{_SUFFIX})?$"
)
_ACCOUNTING_NEGATIVE = rf"^({CURRENCY})?\p{{Zs}}*\(([^()]*)\)$"


def split_units(text: Any) -> tuple[Any, Any]:
    """Arrow strings as the text of each number, and its unit.

    A value that is not a number with one unit stays as it is, and its unit is empty.
    """
    signed = pc.replace_substring_regex(text, _ACCOUNTING_NEGATIVE, r"-\1\2")
    groups = pc.extract_regex(signed, _QUANTITY)
    outer_sign, prefix, inner_sign, magnitude, suffix = (
        pc.struct_field(groups, index) for index in range(5)
    )
    has_unit = pc.xor(pc.not_equal(prefix, ""), pc.not_equal(suffix, "")).fill_null(False)
    units = pc.if_else(has_unit, pc.binary_join_element_wise(prefix, suffix, ""), "")
    # Only accounts write a negative number in parentheses.
    has_unit = pc.and_(has_unit, pc.or_(pc.equal(signed, text), _are_currencies(units)))
    numbers = pc.binary_join_element_wise(outer_sign, inner_sign, magnitude, "")
    return pc.if_else(has_unit, numbers, text), pc.if_else(has_unit, units, "")


def is_optional(unit: str) -> bool:
    """Whether a number means the same without it. Beside 12%, 0.12 could be 12% or 0.12%."""
    return _are_currencies(unit).as_py()


def _are_currencies(units: Any) -> Any:
    return pc.match_substring_regex(units, f"^({CURRENCY})$")
