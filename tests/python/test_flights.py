"""The flights example runs as its README says, and its features and daily partitions equal DuckDB's answer."""

import zipfile

import duckdb
from manual import CHECKOUT, Reader

# From the files alone, with times in seconds. A flight is asked about an hour before it is due.
SOURCES = """
    set timezone = 'America/New_York';
    create table flown as
      select carrier, flight, origin, dep_delay, make_date(year, month, day) as day,
        epoch(time_hour)::bigint + minute * 60 as due, due - 3600 as asked, due + dep_delay * 60 as gone
      from read_csv('flights.csv', nullstr = 'NA') where dep_delay is not null;
    create table weather as
      select origin, temp, epoch(time_hour)::bigint as hour from read_csv('data/weather.csv', nullstr = 'NA');
"""
FEATURES = """
    with moments as (
      select carrier, flight, origin, asked as second, null as delay from flown
      union all select null, null, origin, gone, dep_delay from flown
    ), congested as (
      select *, count(delay) over recent as flights, avg(delay) over recent as mean from moments
      window recent as (partition by origin order by second range between 7200 preceding and 1 preceding)
      qualify carrier is not null
    )
    select carrier, flight, c.origin, second, if(second - hour <= 6 * 3600, temp, null), flights, round(mean, 9)
    from congested c asof left join weather w on c.origin = w.origin and second >= hour + 3600
"""
DAYS = "select day, origin, count(*), count(*) filter (dep_delay > 15) from flown group by all"
BUILT = {
    FEATURES: """
        select carrier, flight, origin, epoch(asked_at)::bigint, temp, left_last_2h, round(delay_last_2h, 9)
        from 'training.parquet'
    """,
    DAYS: "select day, origin, flights, late from 'daily_delays.parquet'",
}


def test_the_example_sees_only_what_was_known_an_hour_ahead(tmp_path, monkeypatch):
    reader = Reader(tmp_path, print)
    reader.read(CHECKOUT / "examples/flights/README.md")
    for table in ["training", "daily_delays"]:
        reader.succeed(f"tidegate query 'select * from {table}' --format parquet > {table}.parquet")
    monkeypatch.chdir(reader.folder)
    with zipfile.ZipFile("data/flights.csv.zip") as archive:
        archive.extract("flights.csv")

    with duckdb.connect() as database:
        database.execute(SOURCES)
        for (expected, actual), rows in zip(BUILT.items(), [328_521, 1_095]):
            assert [len(database.sql(query)) for query in (expected, actual)] == [rows, rows]
            assert database.sql(f"({actual}) except all ({expected}) limit 5").fetchall() == []
