//! The online store when it is unused, lost, redefined, away, restored from a backup, or wrong.

use serde_json::json;
use tidegate_core::Duration;
use tidegate_run::online::{Ask, Cell, Refusal, Status, verify};
use tidegate_store::RunStatus;

use crate::pushes::{cards, group, look, open, push};
use crate::redis::Redis;
use crate::site::{SECRET, Site};

const MORE: &str = "id,seq,card,ts,amount\n9,1,c1,2026-05-01T10:49:00Z,2.5\n";
const KEY: &str = "tidegate:site:default:card";

fn on_redis(more: &str) -> (Site, Redis) {
    let (site, redis) = (cards(more), Redis::new());
    site.settings(&redis.setting());
    site.run();
    (site, redis)
}

#[track_caller]
fn assert_unavailable<T: std::fmt::Debug>(outcome: Result<T, Refusal>) {
    assert!(matches!(&outcome, Err(Refusal::Unavailable(message)) if !message.contains(SECRET)), "{outcome:?}");
}

#[test]
fn runs_keep_it_once_it_has_been_used_and_change_it_in_place() {
    let site = cards("");
    site.run();
    assert!(!site.path(".tidegate/default/online").exists());
    let (features, files) = (open(&site), site.files(".tidegate/default/online"));
    site.write("data/2.csv", MORE);
    site.run();
    assert_eq!((look(&features), site.files(".tidegate/default/online")), (Ok((2.5, 3)), files));
    assert!(!features.is_current() && open(&site).is_current());

    site.remove("assets/card.yaml");
    site.run();
    assert_eq!(site.files(".tidegate/default/online"), [""; 0]);
}

#[test]
fn each_value_says_why_it_is_null() {
    let site = cards("");
    let values = "{last: 'nullif(amount, 5.5)', n: count(*) over 5m, mean: avg(amount) over 5m}";
    site.write(
        "assets/card.yaml",
        format!("features: {{from: orders, entity: card, time: ts, ttl: 1h, max_lag: 2h, values: {values}}}"),
    );
    site.run();
    let features = open(&site);
    let at = |time: &str| {
        let ask =
            Ask { at: Some(site.time(&format!("2026-05-01T{time}"))), ..Ask::of(vec![Cell::Text("c1".to_owned())]) };
        features.group("card").unwrap().look_up(&[0, 1, 2], &[ask])
    };
    let statuses = |time| Vec::from_iter(at(time).unwrap().iter().map(|answer| answer.status));
    assert_eq!(statuses("11:30"), [Status::Null, Status::Present, Status::Null]);
    assert_eq!(at("11:30").unwrap()[0].time, Some(site.time("2026-05-01T10:30")));
    assert_eq!(statuses("12:30"), [Status::NotFound, Status::Present, Status::Null]);
    assert_eq!(statuses("12:31"), [Status::Stale; 3]);
    assert!(matches!(at("10:49"), Err(Refusal::BadRequest(message)) if message.contains("2026-05-01T10:50:00Z")));
}

#[test]
fn a_lost_or_redefined_store_is_refused_until_it_is_filled_again() {
    for redis in [None, Some(Redis::new())] {
        let site = cards("");
        redis.iter().for_each(|redis| site.settings(&redis.setting()));
        site.run();
        let features = open(&site);
        push(&features, json!({})).unwrap();
        match &redis {
            Some(redis) => assert_eq!(redis.ask(&["del", KEY]), "1"),
            None => std::fs::remove_dir_all(site.path(".tidegate/default/online")).unwrap(),
        }
        assert!(!features.is_current());
        assert_unavailable(look(&features));
        assert_unavailable(push(&features, json!({"id": 4})));
        site.run();
        assert_eq!(look(&features), Ok((7.0, 3)));

        site.write("assets/card.yaml", group("orders").replace("1h", "30m"));
        site.run();
        assert_unavailable(look(&features));
        assert_eq!(look(&open(&site)), Ok((7.0, 2)));
    }
}

#[test]
fn redis_going_away_and_coming_back_older_gives_no_wrong_value() {
    let (site, mut redis) = on_redis("");
    let features = open(&site);
    redis.ask(&["save"]);
    push(&features, json!({})).unwrap();
    redis.kill();
    assert_unavailable(look(&features));
    assert_unavailable(features.health());
    assert_unavailable(push(&features, json!({"id": 4})));

    redis.start();
    assert_unavailable(look(&features));
    assert!(!features.is_current());
    assert_eq!(look(&open(&site)), Ok((7.0, 3)));

    // A run publishes its tables all the same, and says what it could not do.
    redis.kill();
    site.write("data/2.csv", MORE);
    let run = site.try_run().unwrap();
    let error = run.assets[1].error.clone().unwrap();
    assert_eq!((run.status, run.assets[0].rows), (RunStatus::Failed, Some(4)));
    assert!(error.contains("Redis") && !error.contains(SECRET), "{error}");
    redis.start();
    assert_eq!(look(&open(&site)), Ok((2.5, 4)));
}

#[test]
fn a_redis_that_does_not_answer_is_not_waited_for() {
    let (site, redis) = on_redis("");
    let features = open(&site);
    // Longer than any test, so only a timeout can end the wait.
    redis.ask(&["client", "pause", "3600000"]);
    assert_unavailable(look(&features));
    assert_unavailable(look(&features));
}

#[test]
fn verify_shows_what_differs_but_nothing_private() {
    for (columns, entity, offline) in
        [("", "card=c1", "5.5"), ("columns: {card: {pii: true}, amount: {pii: true}}", "card=(private)", "(private)")]
    {
        let (site, redis) = on_redis(columns);
        site.wait(Duration::days(1));
        let verify = || site.runner(&site.store(), |runner| verify(runner, &[], 10)).unwrap().remove(0);
        assert_eq!((verify().keys, verify().differing), (1, 0));
        let lose_entities = "for _, f in ipairs(redis.call('HKEYS', KEYS[1])) do if f:sub(1, 1) == 'e' then redis.call('HDEL', KEYS[1], f) end end";
        redis.ask(&["eval", lose_entities, "1", KEY]);
        let verified = verify();
        let first = &verified.differences[0];
        assert_eq!((verified.differing, verified.rows), (3, 3));
        assert_eq!(
            [&*first.entity, &first.at, &first.value, &first.offline],
            [entity, "2026-05-01T10:50:00Z", "last", offline]
        );
    }
}
