//! The made-up customers, orders and disputes of the `fraud` example, as the files that a shop gets each Monday.
//!
//! Invariant: the files are the same on any day and any machine, so the tutorial can quote them. Hence a fixed seed,
//! fixed dates, and whole numbers only.

use chrono::{NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

const FIRST_MONDAY: NaiveDate = NaiveDate::from_ymd_opt(2026, 1, 5).expect("it is a date");
const WEEKS: i64 = 27;
/// The week whose amounts come in paise. The one before it is the first that is not delivered yet.
const PAISE_WEEK: i64 = 13;
const CUSTOMERS: usize = 1000;
const CITIES: [&str; 6] = ["Bengaluru", "Chennai", "Delhi", "Kolkata", "Mumbai", "Pune"];
const CATEGORIES: [&str; 5] = ["books", "clothes", "groceries", "electronics", "gift cards"];
const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

struct Customer {
    city: &'static str,
    usual_paise: i64,
}

struct Order {
    time: NaiveDateTime,
    customer: usize,
    category: &'static str,
    paise: i64,
    /// When it was disputed, and why.
    dispute: Option<(NaiveDateTime, &'static str)>,
}

/// Each path with its text. `data/` holds what has arrived, and each folder of `later/` one chapter's deliveries.
pub fn files() -> Vec<(String, String)> {
    let chance = &mut ChaCha8Rng::seed_from_u64(1);
    let customer = |_| Customer { city: pick(&CITIES, chance), usual_paise: chance.random_range(40_000..300_000) };
    let customers: Vec<Customer> = (0..CUSTOMERS).map(customer).collect();
    let mut orders = Vec::new();
    for visit in 0..WEEKS * 450 {
        orders.extend(shopping(monday(visit % WEEKS), &customers, chance));
    }
    orders.sort_by_key(|order| order.time);

    let line = |(Customer { city, .. }, id): (&Customer, usize)| format!("{id},customer{id}@example.com,{city}\n");
    let listed: String = customers.iter().zip(1..).map(line).collect();
    let mut files = vec![("data/customers.csv".to_owned(), format!("id,email,city\n{listed}"))];
    for week in 0..WEEKS {
        let day = monday(week + 1).date();
        let folder = match week - PAISE_WEEK {
            ..-1 => "data",
            -1 => "later/next-week",
            0 => "later/paise",
            1.. => "later/three-months",
        };
        let heading = if week > PAISE_WEEK { "amount_paise" } else { "amount" };
        files.push((format!("{folder}/orders/{day}.csv"), orders_of(week, &orders, heading)));
        files.push((format!("{folder}/disputes/{day}.csv"), disputes_of(week, &orders)));
        if week == PAISE_WEEK {
            files.push((format!("later/resent/orders/{day}-resent.csv"), orders_of(week, &orders, "amount_paise")));
        }
    }
    files
}

/// One visit to the shop. A thief is likelier to come at night, buy what can be sold on, spend more and order again.
fn shopping(week: NaiveDateTime, customers: &[Customer], chance: &mut ChaCha8Rng) -> Vec<Order> {
    let (customer, is_thief) = (chance.random_range(0..customers.len()), chance.random_ratio(1, 30));
    let (at_night, resells, again, most_percent) = if is_thief { (45, 50, 50, 450) } else { (5, 10, 10, 220) };
    let hours = if chance.random_ratio(at_night, 100) { 0..6 * HOUR } else { 6 * HOUR..DAY };
    let mut time = week + TimeDelta::seconds(chance.random_range(0..7) * DAY + chance.random_range(hours));
    let mut orders = Vec::new();
    while orders.is_empty() || chance.random_ratio(again, 100) {
        let categories = if chance.random_ratio(resells, 100) { &CATEGORIES[3..] } else { &CATEGORIES[..4] };
        let reason = if is_thief { Some("fraud") } else { chance.random_ratio(1, 60).then_some("not delivered") };
        orders.push(Order {
            time,
            customer: customer + 1,
            category: pick(categories, chance),
            paise: customers[customer].usual_paise * chance.random_range(30..most_percent) / 100,
            dispute: reason.map(|reason| (time + TimeDelta::seconds(chance.random_range(7 * DAY..28 * DAY)), reason)),
        });
        time += TimeDelta::seconds(chance.random_range(60..900));
    }
    orders
}

fn orders_of(week: i64, orders: &[Order], heading: &str) -> String {
    let line = |(Order { time, customer, category, paise, .. }, id): (&Order, usize)| {
        let amount = if week < PAISE_WEEK { format!("{}.{:02}", paise / 100, paise % 100) } else { paise.to_string() };
        is_in(week, *time).then(|| format!("{id},{time},{customer},card-{customer},{category},{amount}\n"))
    };
    let lines: String = orders.iter().zip(1..).filter_map(line).collect();
    format!("order_id,ts,customer_id,card_id,category,{heading}\n{lines}")
}

fn disputes_of(week: i64, orders: &[Order]) -> String {
    let line = |(order, id): (&Order, usize)| {
        order.dispute.filter(|(time, _)| is_in(week, *time)).map(|(time, reason)| format!("{id},{time},{reason}\n"))
    };
    format!("order_id,opened_at,reason\n{}", orders.iter().zip(1..).filter_map(line).collect::<String>())
}

fn monday(week: i64) -> NaiveDateTime {
    FIRST_MONDAY.and_time(NaiveTime::MIN) + TimeDelta::weeks(week)
}

fn is_in(week: i64, time: NaiveDateTime) -> bool {
    (monday(week)..monday(week + 1)).contains(&time)
}

fn pick(words: &[&'static str], chance: &mut ChaCha8Rng) -> &'static str {
    words.choose(chance).copied().unwrap_or_default()
}
