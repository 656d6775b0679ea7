"""Numbers and amounts of money, as people write them."""

from decimal import Decimal

import pytest

from stepwell.checks.amounts import money_in, values_of


def decimals(text):
    return frozenset(map(Decimal, text.split()))


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("7.654,30 €", "7654.3"),
        ("7\u202f654,30", "7654.3"),
        ("CHF 7’654.30", "7654.3"),
        ("₹12,34,567", "1234567"),
        ("7,654", "7654 7.654"),
        ("$5,000", "5000"),
        ("١٢٫٥", "12.5"),
        ("3.4万", "34000"),
        ("3万4,500円", "34500"),
        ("2,5 Mio. €", "2500000"),
        ("a hundred and five dollars", "105"),
        ("forty-two dollars and ten cents", "42.1"),
        ("zweiundvierzig Euro", "42"),
        ("deux cents euros", "200"),
        ("trois cent quatre-vingts euros", "380"),
        ("dos millones de pesos", "2000000"),
        ("四十二元八角九分", "42.89"),
        ("一万二千八百円", "12800"),
        ("两百零五块", "205"),
        ("seventeen", "17"),
        ("no idea", ""),
        ("", ""),
    ],
)
def test_the_values_of_a_number(text, values):
    assert values_of(text) == decimals(values)


@pytest.mark.parametrize(
    ("text", "amounts"),
    [
        ("Refunded **$20** of 42.10 for order Z77, in 3-5 days.", ["20", "42.1"]),
        ("2 $5 vouchers, and 9 € 2 days ago", ["5", "9"]),
        ("USD299, 30 usd and EUR 4", ["299", "30", "4"]),
        ("已退款42元，3天内到账", ["42"]),
        ("Am 15.03. um 14.30 Uhr, 05.03.2026, 14:30, v1.20, 2.50 kg, 12.50%, 1.50 days", []),
        ("ALL 3 of order A12 EUR, in euros", []),
    ],
)
def test_the_money_in_a_sentence(text, amounts):
    assert money_in(text) == [decimals(each) for each in amounts]


def test_a_million_digits_have_no_value():
    assert money_in("$" + "9" * 1_000_000) == [frozenset()]
    assert not values_of("九" * 1_000_000 + "元")
