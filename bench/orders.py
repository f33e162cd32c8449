"""The data of most jobs: made-up card orders over 30 days, on a twentieth as many cards. A shape fixes every value.

| File | Holds |
|---|---|
| `orders.parquet` | the orders, in order of time |
| `days/*.csv`, `next_day.csv` | the same by day, and a 31st day; each also corrects 2% of the day before |
| `changes.parquet` | 1% new orders, and corrections to 0.1% of the old ones |
| `spine.parquet` | a fifth as many rows of a card and a time, to be given features |
"""

from datetime import date, timedelta
from pathlib import Path
from typing import Any

from job import Data, Shape

FIRST_DAY, DAYS, MICROS_A_DAY = date(2026, 3, 1), 30, 86_400_000_000
CSV_TIME = "%Y-%m-%dT%H:%M:%S%.6fZ"
PAYMENTS = {"card": 0.4, "upi": 0.35, "wallet": 0.1, "cod": 0.1, "bnpl": 0.05}
COUNTRIES = ["IN", "US", "GB", "AE", "SG", "DE", "AU", "CA"]


class Shop:
    """Makes Polars frames. Each call draws from one generator, so their order fixes the values."""

    def __init__(self, shape: Shape) -> None:
        import numpy as np

        self.shape, self.chance = shape, np.random.default_rng(shape.seed)
        self.cards, self.daily = shape.rows // 20, shape.rows // DAYS

    def some_cards(self, count: int) -> Any:
        import polars as pl

        chance, shape, cards = self.chance, self.shape, self.cards
        # The prime spreads the hot cards over the range of ids.
        ids = pl.Series((chance.random(count) ** shape.skew * cards).astype("int64") * 7919 % cards)
        return "card-" + ids.cast(pl.String).str.zfill(12) if shape.text_keys else ids

    def some_times(self, count: int, first: int, days: int) -> Any:
        """They rise strictly, so that no answer turns on a tie."""
        import numpy as np
        import polars as pl

        start = ((FIRST_DAY - date(1970, 1, 1)).days + first) * MICROS_A_DAY
        micros = start + np.sort(self.chance.integers(0, days * MICROS_A_DAY - count, count)) + np.arange(count)
        return pl.Series(micros).cast(pl.Datetime("us", "UTC"))

    def one_day(self, day: int) -> Any:
        import numpy as np
        import polars as pl

        chance, cards, daily = self.chance, self.cards, self.daily
        ids = np.arange(daily) + day * daily
        amount, age = np.round(chance.lognormal(7.3, 0.9, daily) + 1, 2), chance.integers(0, 3000, daily)
        risk = 1 / (1 + np.exp(4 - amount / 4000 + age / 1500))
        columns = {
            "order_id": ids,
            "seq": ids,
            "ts": self.some_times(daily, day, 1),
            "card_id": self.some_cards(daily),
            "amount": amount,
            "account_age": age,
            "items": chance.integers(1, 12, daily),
            "payment": pl.Series(list(PAYMENTS))[chance.choice(len(PAYMENTS), daily, p=list(PAYMENTS.values()))],
            "country": pl.Series(COUNTRIES)[chance.geometric(0.6, daily).clip(max=len(COUNTRIES)) - 1],
            "email": "user" + pl.Series(chance.integers(0, cards, daily)).cast(pl.String) + "@example.com",
            "is_fraud": (chance.random(daily) < risk).astype(np.int64),
        }
        known = pl.Series(chance.random(daily) >= 0.003)
        return pl.DataFrame(columns).with_columns(account_age=pl.when(known).then("account_age"))

    def corrections(self, earlier: Any, count: int) -> Any:
        import polars as pl

        again = earlier.sample(count, seed=int(self.chance.integers(2**31)))
        return again.with_columns(pl.col("seq") + 2**40, (pl.col("amount") + 1).round(2))

    def deliver(self, fresh: Any, yesterday: Any, file: Path) -> None:
        corrected = fresh if yesterday is None else fresh.vstack(self.corrections(yesterday, self.daily // 50))
        corrected.write_csv(file, datetime_format=CSV_TIME)


def make(shape: Shape, _: Path) -> None:
    import numpy as np
    import polars as pl

    shop = Shop(shape)
    days = [shop.one_day(day) for day in range(DAYS + 1)]
    orders = pl.concat(days[:DAYS])
    orders.write_parquet("orders.parquet", compression="snappy")
    Path("days").mkdir()
    for day, fresh in enumerate(days):
        file = f"days/{FIRST_DAY + timedelta(day)}.csv" if day < DAYS else "next_day.csv"
        shop.deliver(fresh, days[day - 1] if day else None, Path(file))
    changes = pl.concat([days[DAYS].head(shape.rows // 100), shop.corrections(orders, shape.rows // 1000)])
    changes.write_parquet("changes.parquet", compression="snappy")
    count = shape.rows // 5
    spine = {"id": np.arange(count), "card_id": shop.some_cards(count), "ts": shop.some_times(count, 0, DAYS)}
    labels = shop.chance.integers(0, 2, count)
    pl.DataFrame(spine | {"label": labels}).write_parquet("spine.parquet", compression="snappy")


ORDERS = Data("orders", make)
