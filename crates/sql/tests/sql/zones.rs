//! SQL's dates are those of the project's zone, and a count of seconds is the same instant in every zone.

use tidegate_core::Zone;

use crate::site::Site;

const TRUTHS: [&str; 12] = [
    "day = midnight",
    "midnight = $today",
    "day > midnight - interval '1 second'",
    "evening < day + interval '1 day'",
    "cast(evening as date) = day",
    "day between midnight and midnight",
    "day in (evening, midnight)",
    "extract(epoch from evening - day) = 23 * 3600",
    "least(day, evening) = midnight",
    "case when seconds = 0 then evening else day end = midnight",
    "from_unixtime(seconds) = timestamp '1970-01-02T00:00:00Z'",
    "to_timestamp(seconds) = timestamp '1970-01-02T00:00:00Z'",
];

#[test]
fn a_date_meets_an_instant_at_local_midnight() {
    for zone in [Zone::America__New_York, Zone::Asia__Kolkata, Zone::UTC] {
        let site = Site::new(zone);
        site.write("t.csv", "day,midnight,evening,seconds\n2026-03-03,2026-03-03 00:00:00,2026-03-03 23:00:00,86400\n");
        // A check is compiled apart from any query, so each truth is put both ways.
        site.write("assets/t.yaml", format!("source: {{ files: t.csv }}\nchecks: {TRUTHS:?}"));
        site.run();
        for truth in TRUTHS {
            assert_eq!(site.query(&format!("select count(*) from t where {truth}")), ["1"], "{zone}: {truth}");
        }
        assert_eq!(site.query("select count(*) from t a join t b on a.day = b.midnight"), ["1"], "{zone}");
    }
}

#[test]
fn a_mix_that_would_lose_the_zone_is_refused() {
    let site = Site::new(Zone::America__New_York);
    site.write("t.csv", "day,ts\n2026-03-03,2026-03-03 00:00:00\n");
    site.write("assets/t.yaml", "source: { files: t.csv }");
    site.run();
    let mixes = [
        "select day from t union all select ts from t",
        "select * from t join (select ts as day from t) u using (day)",
        "select * from t where ts in (select day from t)",
    ];
    for query in mixes {
        assert!(site.try_query(query).is_err_and(|error| error.to_string().contains("mixed")), "{query}");
    }
    let functions = "to_unixtime(ts), to_char(ts, '%H'), to_date(ts), to_local_time(ts), date_trunc('hour', ts), \
        date_bin(interval '1 hour', ts), date_bin(interval '1 day', ts, timestamp '2026-01-01'), extract(hour from ts), \
        to_timestamp(ts), cast(ts as time), ts at time zone 'UTC' as utc, lag(ts) over (order by ts)";
    assert_eq!(site.query(&format!("select {functions} from t")).len(), 1);
}
