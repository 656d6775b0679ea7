"""The examples' data: small SQLite databases in memory, seeded afresh each time they are opened."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

SHOP = """
create table orders (id primary key, customer, status, signed_days_ago, category, total, photo);
insert into orders values
    ('A1001', 'customer-1', 'SIGNED', 3, 'electronics', '299.00', true),
    ('A1002', 'customer-1', 'SIGNED', 3, 'books', '18.00', false),
    ('A1003', 'customer-1', 'SIGNED', 3, 'electronics', '149.00', false),
    ('B2001', 'customer-2', 'SIGNED', 2, 'electronics', '899.00', false);
create table policies (category primary key, window_days, photo_needed, automatic_up_to);
insert into policies values ('electronics', 7, true, 0), ('books', 15, false, 50);
create table refunds (id integer primary key, key unique, order_id unique, amount, reason);
"""
LIKE_A_GATEWAY = """
drop table refunds;
create table refunds (id integer primary key, key unique, order_id, amount, reason);
"""
"""It honours an idempotency key, but would refund one order twice."""

PAYMENTS = """
create table orders (id primary key, customer, status, total, paid_by);
insert into orders values
    ('A1234', 'customer-1', 'UNPAID', '129.00', null),
    ('B2345', 'customer-2', 'UNPAID', '45.00', null);
create table payments (id primary key, order_id, amount, status, failure);
insert into payments values
    ('P7001', 'A1234', '129.00', 'FAILED', 'card declined'),
    ('P7002', 'A1234', '129.00', 'CAPTURED', null),
    ('P7003', 'B2345', '45.00', 'CAPTURED', null);
create table callbacks (id primary key, payment_id, event, attempts, http_status);
insert into callbacks values
    ('CB501', 'P7001', 'payment.failed', 1, 200),
    ('CB502', 'P7002', 'payment.captured', 3, 503),
    ('CB503', 'P7003', 'payment.captured', 3, 503);
"""
DECLINED = """
delete from payments where id = 'P7002';
delete from callbacks where payment_id = 'P7002';
"""
EXPIRED = "update orders set status = 'EXPIRED' where id = 'A1234' and status = 'UNPAID';"

FULFILMENT = """
create table orders (id primary key, customer, item, total, town, declined, reserved, paid, shipped);
insert into orders values
    ('F1001', 'customer-1', 'kettle', '59.00', 'Leeds', null, false, false, false),
    ('F2001', 'customer-2', 'lamp', '35.00', 'Leeds', null, false, false, false);
create table routes (town primary key, days);
insert into routes values ('Leeds', 2);
create table clock (seconds_a_day);
insert into clock values (86400);
create table journal (key unique, order_id, what, at);
"""
NO_ROUTE = "delete from routes;"
CARD_DECLINED = "update orders set declined = 'The bank declined the card.';"

WEATHER = """
create table forecasts (city, local_name, days_ahead, sky, rain_percent, celsius);
insert into forecasts values
    ('Shanghai', '上海', 0, 'cloudy', 30, 19), ('Shanghai', '上海', 1, 'light rain', 80, 17),
    ('Beijing', '北京', 0, 'sunny', 0, 14), ('Beijing', '北京', 1, 'sunny', 5, 15);
create table notes (id integer primary key, key unique, text);
"""
DRY = "update forecasts set sky = 'sunny', rain_percent = 10 where city = 'Shanghai';"

SALES = """
create table sales (region, category, week_before, last_week);
insert into sales values
    ('East China', 'drinks', 30000, 11400), ('East China', 'snacks', 40000, 40400),
    ('East China', 'household', 30000, 30200), ('North China', 'drinks', 25000, 25500);
create table inventory (region, category, sku, units, days_at_zero);
insert into inventory values
    ('East China', 'drinks', 'D-101', 0, 5), ('East China', 'drinks', 'D-102', 0, 5),
    ('East China', 'drinks', 'D-103', 0, 5), ('East China', 'snacks', 'S-201', 640, 0);
create table purchase_orders (region, category, id, supplier, days_late);
insert into purchase_orders values ('East China', 'drinks', 'PO-7731', 'Lakeside Bottling', 7);
create table price_changes (region, category, sku, old_price, new_price, days_ago);
"""
PRICE_RISE = """
update inventory set units = 900, days_at_zero = 0;
update purchase_orders set days_late = 0;
insert into price_changes values
    ('East China', 'drinks', 'D-101', 4, 6, 9), ('East China', 'drinks', 'D-102', 6, 9, 9);
"""


@contextmanager
def database(*seeds: str) -> Iterator[sqlite3.Connection]:
    with closing(connect(":memory:")) as db:
        db.executescript("".join(seeds))
        yield db


def connect(
    file: str, factory: type[sqlite3.Connection] = sqlite3.Connection
) -> sqlite3.Connection:
    db = sqlite3.connect(file, isolation_level=None, check_same_thread=False, factory=factory)
    db.row_factory = sqlite3.Row
    return db
