"""Forty questions that people ask of trips, orders and event logs, and tables to ask them of."""

import numpy as np
import polars as pl

TRIPS = {
    "average fare by vendor": "select vendor, round(avg(fare), 2) as fare from data group by 1",
    "tips as a share of fares": """
        select payment, round(100.0 * sum(tip) / sum(fare), 1) as tip_pct from data
        where payment = 'card' group by payment""",
    "busiest hours": """
        select hour(pickup) as hour, count(*) as trips from data
        group by all order by trips desc limit 3""",
    "share of each payment type": """
        select payment, 100.0 * count(*) / sum(count(*)) over () as pct from data
        group by 1 order by pct desc""",
    "fare percentiles": """
        select vendor, quantile_cont(fare, [0.25, 0.5, 0.9]) as fares from data group by vendor""",
    "fare per mile": """
        select regr_slope(fare, miles) as per_mile, regr_intercept(fare, miles) as base from data
        where miles between 0.5 and 10 and fare < 100""",
    "weekends against weekdays": """
        select case when isodow(pickup) >= 6 then 'weekend' else 'weekday' end as days,
            avg(miles) as miles, median(fare) as fare from data group by days""",
    "fares by borough": """
        select borough, round(avg(fare), 2) as fare from data join zones using (zone)
        group by 1 order by fare desc limit 3""",
    "trips between boroughs": """
        select a.borough = b.borough as is_local, count(*) as trips
        from data t join zones a on t.zone = a.zone join zones b on t.dropoff_zone = b.zone
        group by 1""",
    "airport trips": """
        select count(*) as trips, avg(fare + tip) as paid from data
        where zone in (select zone from zones where is_airport)""",
    "growth by month": """
        with monthly as (select date_trunc('month', pickup) as month, sum(fare) as fares from data group by 1)
        select month, fares, fares / lag(fares) over (order by month) as growth from monthly
        order by month""",
    "speed by time of day": """
        with timed as (
            select hour(pickup) // 6 as quarter, miles, date_diff('second', pickup, dropoff) / 3600 as hours
            from data where dropoff > pickup)
        select quarter, sum(miles) / sum(hours) as mph from timed group by 1 order by 1""",
    "payments across vendors": "pivot data on payment using count(*) group by vendor",
    "the longest trips": "select pickup, miles, fare from data order by miles desc, pickup limit 10",
}
ORDERS = {
    "revenue by month": """
        select strftime(ordered, '%Y-%m') as month, round(sum(quantity * price)) as revenue from data
        where status <> 'cancelled' group by month order by month""",
    "revenue so far": """
        select month(ordered) as month, sum(sum(quantity * price)) over (order by month(ordered)) as so_far
        from data group by 1 order by 1""",
    "return rate by channel": """
        select channel, count_if(status = 'returned') / count(*) as returned from data group by 1""",
    "average order value": """
        select channel, sum(quantity * price * (1 - discount)) / count(*) as value from data
        group by channel order by value desc""",
    "best categories": """
        select p.category, sum(o.quantity * o.price) as revenue
        from data o join products p on p.id = o.product group by 1 order by 2 desc limit 3""",
    "margin by category": """
        select category, round(100 * (1 - sum(quantity * cost) / sum(quantity * price)), 1) as margin
        from data join products on products.id = data.product group by all""",
    "regions, guests included": """
        select coalesce(r.name, 'guest') as region, count(*) as orders from data o
        left join customers c on c.id = o.customer left join regions r on r.id = c.region
        group by 1 order by orders desc""",
    "subtotals": """
        select channel, status = 'delivered' as is_delivered, sum(quantity) as units from data
        group by rollup (channel, is_delivered) order by all""",
    "share of revenue": """
        select channel, sum(price * quantity) / (select sum(price * quantity) from data) as share
        from data group by 1""",
    "large channels": """
        select channel, avg(price) as price from data group by channel
        having sum(quantity) > 0.2 * (select sum(quantity) from data)""",
    "do discounts sell more": """
        select avg(quantity) filter (where discount > 0) - avg(quantity) filter (where discount = 0) as lift
        from data""",
    "two halves of the year": """
        select 'first' as half, count(*) as orders, avg(price) as price from data where ordered < date '2025-07-01'
        union all
        select 'second', count(*), avg(price) from data where ordered >= date '2025-07-01'""",
    "repeat customers": """
        select count_if(orders > 1) / count(*) as repeating
        from (select customer, count(*) as orders from data where customer is not null group by 1)""",
}
EVENTS = {
    "a first look": "select * from data limit 10",
    "events of each kind": "select kind, count(*) as events from data group by kind order by 2 desc",
    "error rate by service": """
        select service, round(100.0 * sum(case when status >= 500 then 1 else 0 end) / count(*), 2) as errors
        from data group by 1 order by errors desc""",
    "latency percentiles": """
        select service, median(ms) as p50, quantile_cont(ms, 0.95) as p95 from data group by all""",
    "within the objective": """
        select cast(avg((ms < 300)::int) * 100 as decimal(5, 2)) as pct from data where kind = 'view'""",
    "a latency histogram": """
        select least(floor(ms / 100), 4) * 100 as bucket, count(*) as events from data
        group by 1 order by 1""",
    "conversion by variant": """
        select variant, count(*) filter (where kind = 'buy') / count(*) filter (where kind = 'view') as rate
        from data join users on users.id = data.user_id group by variant""",
    "paying users' traffic": """
        select device, count(*) as events from data e
        where exists (select 1 from users u where u.id = e.user_id and u.plan <> 'free') group by 1""",
    "top pages": """
        select split_part(url, '/', 2) as page, count(*) as views from data where kind = 'view'
        group by page order by views desc limit 3""",
    "how latency varies": """
        select device, var_samp(ms) as variance, stddev(ms) / avg(ms) as cv from data
        where ms < 1000 group by 1""",
    "devices and sign-ins": """
        select device, user_id is null as is_anonymous, count(*) as events from data
        group by cube (device, is_anonymous)""",
    "quarter on quarter": """
        select quarter(logged) as quarter, count(*) as events,
            count(*) - lag(count(*)) over (order by quarter(logged)) as change
        from data group by 1 order by 1""",
    "daily active users": """
        select logged::date as day, count(distinct user_id) as users from data group by 1 order by 1""",
}


def _pick(rng, rows, **shares):
    return pl.Series(list(shares)).gather(rng.choice(len(shares), rows, p=list(shares.values())))


def _times(rng, rows):
    """Through 2025 in order, with more in the later months and in the evenings."""
    days = np.floor(365 * rng.random(rows) ** 0.7)
    seconds = np.sort(days * 86_400 + rng.triangular(0, 18, 24, rows) * 3600).astype(np.int64)
    return pl.Series((seconds + 1_735_689_600) * 10**6).cast(pl.Datetime("us"))


def _skewed(rng, rows, values):
    return (values * rng.random(rows) ** 2).astype(np.int64)


def trips(rows, seed=0):
    rng = np.random.default_rng(seed)
    miles, pickup = rng.lognormal(0.7, 0.8, rows).round(2), _times(rng, rows)
    fare = (3 + 2.6 * miles + rng.exponential(2, rows)).round(2)
    payment = _pick(rng, rows, card=0.65, cash=0.25, app=0.1)
    taken = pl.Series((miles * rng.uniform(150, 400, rows)).astype(np.int64) * 10**6)
    data = {
        "pickup": pickup,
        "dropoff": pickup + taken.cast(pl.Duration("us")),
        "vendor": _pick(rng, rows, yellow=0.6, green=0.3, black=0.1),
        "zone": _skewed(rng, rows, 265),
        "dropoff_zone": _skewed(rng, rows, 265),
        "miles": miles,
        "fare": fare,
        "tip": (fare * rng.uniform(0, 0.3, rows) * (payment != "cash").to_numpy()).round(2),
        "payment": payment,
    }
    zones = {
        "zone": np.arange(260),
        "borough": _pick(rng, 260, centre=0.4, north=0.2, east=0.2, south=0.1, west=0.1),
        "is_airport": np.arange(260) % 20 == 1,
    }
    return {"data": pl.DataFrame(data), "zones": pl.DataFrame(zones)}


def orders(rows, seed=0):
    rng = np.random.default_rng(seed)
    prices, product = rng.lognormal(3, 0.7, 2000).round(2), _skewed(rng, rows, 2000)
    discount = rng.choice([0, 0.1, 0.25], rows, p=[0.6, 0.3, 0.1])
    guests = np.flatnonzero(rng.random(rows) < 0.1)
    data = {
        "ordered": _times(rng, rows).dt.date(),
        "customer": pl.Series(_skewed(rng, rows, 100_000)).scatter(guests, None),
        "product": product,
        "quantity": 1 + rng.poisson(0.8 + 4 * discount),
        "price": prices[product],
        "discount": discount,
        "channel": _pick(rng, rows, web=0.5, app=0.3, shop=0.12, phone=0.08),
        "status": _pick(rng, rows, delivered=0.82, returned=0.12, cancelled=0.06),
    }
    products = {
        "id": np.arange(2000),
        "category": _pick(rng, 2000, home=0.35, toys=0.25, books=0.2, garden=0.12, sport=0.08),
        "cost": (prices * rng.uniform(0.4, 0.8, 2000)).round(2),
    }
    tables = {
        "data": data,
        "products": products,
        "customers": {"id": np.arange(100_000), "region": rng.integers(4, size=100_000)},
        "regions": {"id": np.arange(4), "name": ["north", "east", "south", "west"]},
    }
    return {name: pl.DataFrame(columns) for name, columns in tables.items()}


def events(rows, seed=0):
    rng = np.random.default_rng(seed)
    page = _pick(rng, rows, home=0.4, search=0.25, item=0.18, cart=0.1, help=0.05, about=0.02)
    anonymous = np.flatnonzero(rng.random(rows) < 0.3)
    data = {
        "logged": _times(rng, rows),
        "user_id": pl.Series(_skewed(rng, rows, 50_000)).scatter(anonymous, None),
        "kind": _pick(rng, rows, view=0.7, click=0.22, buy=0.08),
        "service": _pick(rng, rows, web=0.5, api=0.3, auth=0.2),
        "device": _pick(rng, rows, phone=0.55, desktop=0.35, tablet=0.1),
        "url": "/" + page + "/" + pl.Series(rng.integers(500, size=rows)).cast(pl.String),
        "status": rng.choice([200, 404, 500], rows, p=[0.92, 0.05, 0.03]),
        "ms": rng.lognormal(4.8, 0.9, rows).round(1),
    }
    users = {
        "id": np.arange(50_000),
        "plan": _pick(rng, 50_000, free=0.7, pro=0.25, team=0.05),
        "variant": _pick(rng, 50_000, a=0.5, b=0.5),
    }
    return {"data": pl.DataFrame(data), "users": pl.DataFrame(users)}


SUBJECTS = {trips: TRIPS, orders: ORDERS, events: EVENTS}
