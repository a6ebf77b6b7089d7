//! Keeps a node's writes to S3 within its `s3_budget`, by spacing the objects of its log.
//!
//! Amazon charges for each PUT whatever its size, so a busy log is cheap only if it gathers more
//! records in fewer objects. The [`Pacer`] is a token bucket of dollars. It fills at the rate of the
//! budget, less what the node has lately spent on everything else: flushes, compactions, manifests,
//! listings and watermarks. A fixed interval could not bound the total, since that other spending
//! grows with the number of regions and families.
//!
//! A log that has been quiet has a full bucket, so a lone write or a short burst never waits.

use std::sync::Arc;
use std::time::Duration;

use crate::config::Config;
use crate::meters::s3::Bill;
use crate::runtime::time::Instant;
use crate::storage::Engine;

/// Dollars a month on Amazon's S3, if `s3_budget` is not set.
const DEFAULT_BUDGET: u32 = 250;
/// Amazon bills by months of 730 hours.
const SECONDS_PER_MONTH: f64 = 730.0 * 3600.0;
/// The bucket holds this many seconds of the budget.
const BURST_SECONDS: f64 = 5.0;
/// Other spending is averaged over about this long, so that a hundred regions which flush at once
/// slow the log a little for minutes, and do not stop it for seconds.
const AVERAGE_SECONDS: f64 = 120.0;
/// The log keeps this share of the budget however much else is spent.
const LEAST_LOG_SHARE: f64 = 0.25;
const WATERMARK_SHARE: f64 = 0.02;

/// What a node may spend, and on which of its roots.
pub struct Budget {
    dollars_per_second: f64,
    /// `None` for a root whose requests do not count.
    root: Option<Arc<Bill>>,
    log_root: Option<Arc<Bill>>,
}

impl Budget {
    pub fn new(config: &Config, engine: &Engine) -> Self {
        let setting = config.cluster.as_ref().and_then(|cluster| cluster.s3_budget);
        Self::of_bills(setting, [engine.disk.bill(), engine.log_disk.bill()])
    }

    fn of_bills(setting: Option<u32>, bills: [Option<Arc<Bill>>; 2]) -> Self {
        let counts = |bill: &Arc<Bill>| setting.map_or(bill.is_amazon, |dollars| dollars > 0);
        let [root, log_root] = bills.map(|bill| bill.filter(counts));
        let dollars_per_second = f64::from(setting.unwrap_or(DEFAULT_BUDGET)) / SECONDS_PER_MONTH;
        Self { dollars_per_second, root, log_root }
    }

    /// The least time between two watermarks. They are in the root, wherever the log is.
    pub fn watermark_interval(&self) -> Duration {
        let price = self.root.as_ref().map(|bill| bill.prices.dollars_per_put());
        let seconds = price.map(|price| price / (self.dollars_per_second * WATERMARK_SHARE));
        Duration::from_secs_f64(seconds.unwrap_or(0.0))
    }

    /// `None` if the objects of the log cost nothing, or may cost anything.
    pub fn into_pacer(self, now: Instant) -> Option<Pacer> {
        let Self { dollars_per_second, root, log_root } = self;
        let log_root = log_root?;
        let (price, root) =
            (log_root.prices.dollars_per_put(), root.filter(|it| !Arc::ptr_eq(it, &log_root)));
        let bills: Vec<_> = root.into_iter().chain([log_root]).collect();
        Some(Pacer {
            accounted: bills.iter().map(|bill| bill.write_dollars()).sum(),
            bills,
            dollars_per_second,
            price,
            credit: dollars_per_second * BURST_SECONDS,
            other_spending: 0.0,
            updated: now,
        })
    }
}

/// Says when the log may create its next object. Amounts are in dollars.
pub struct Pacer {
    bills: Vec<Arc<Bill>>,
    dollars_per_second: f64,
    /// What an object of the log costs.
    price: f64,
    credit: f64,
    /// The part of the bills that is paid from the credit, or included in `other_spending`.
    accounted: f64,
    /// A moving average, for each second, of what is not paid from the credit. It can dip below 0,
    /// since an object is paid for just before it is billed.
    other_spending: f64,
    updated: Instant,
}

impl Pacer {
    /// Pays for an object, or says how long to wait before asking again.
    pub fn try_pay(&mut self, now: Instant) -> Result<(), Duration> {
        self.update(now);
        if self.credit < self.price {
            return Err(Duration::from_secs_f64((self.price - self.credit) / self.income()));
        }
        self.credit -= self.price;
        self.accounted += self.price;
        Ok(())
    }

    /// Takes note of the time and the bills. An idle log calls it at each tick, or what was spent
    /// long ago would count as just spent.
    pub fn update(&mut self, now: Instant) {
        let seconds = (now - std::mem::replace(&mut self.updated, now)).as_secs_f64();
        let most = self.dollars_per_second * BURST_SECONDS;
        self.credit = most.min(self.credit + self.income() * seconds);
        let billed = self.bills.iter().map(|bill| bill.write_dollars()).sum();
        let spent = billed - std::mem::replace(&mut self.accounted, billed);
        self.other_spending *= (-seconds / AVERAGE_SECONDS).exp();
        self.other_spending += spent / AVERAGE_SECONDS;
    }

    /// What the log may spend in a second.
    fn income(&self) -> f64 {
        let all = self.dollars_per_second;
        (all - self.other_spending).clamp(all * LEAST_LOG_SHARE, all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::meters::s3::{Prices, RequestClass};

    const MILLISECOND: Duration = Duration::from_millis(1);

    fn bill(is_amazon: bool) -> Option<Arc<Bill>> {
        Some(Arc::new(Bill::new(is_amazon, Prices::STANDARD)))
    }

    /// Runs a log that always has records for an hour, with this many other PUTs each minute, all at
    /// once. Gives the dollars a month, and the longest wait.
    fn busy_hour(prices: Prices, other_puts: usize) -> (f64, Duration) {
        let (bill, start) = (Arc::new(Bill::new(true, prices)), Instant::now());
        let budget = Budget::of_bills(None, [Some(bill.clone()), Some(bill.clone())]);
        let (mut pacer, mut now) = (budget.into_pacer(start).unwrap(), start);
        let mut longest = Duration::ZERO;
        for minute in 1..=60 {
            (0..other_puts).for_each(|_| bill.note_request(RequestClass::Put, 0));
            while now < start + Duration::from_secs(60 * minute) {
                match pacer.try_pay(now) {
                    Ok(()) => bill.note_request(RequestClass::Put, 0),
                    Err(wait) => (now, longest) = (now + wait + MILLISECOND, longest.max(wait)),
                }
            }
        }
        (bill.write_dollars() * 730.0, longest)
    }

    #[test]
    fn a_busy_node_spends_its_budget_whatever_else_it_writes() {
        for prices in [Prices::STANDARD, Prices::EXPRESS] {
            for other_puts in [0, 100, 600] {
                let (dollars, _) = busy_hour(prices, other_puts);
                assert!((245.0..258.0).contains(&dollars), "{dollars} with {other_puts}");
            }
        }
    }

    #[test]
    fn other_spending_slows_the_log_only_so_far() {
        let longest = |other_puts| busy_hour(Prices::STANDARD, other_puts).1.as_millis();
        assert_eq!([longest(0), longest(10_000)], [51, 209]);
    }

    #[test]
    fn a_lone_write_and_a_short_burst_never_wait() {
        let (bill, mut now) = (bill(true), Instant::now());
        let mut pacer = Budget::of_bills(None, [None, bill.clone()]).into_pacer(now).unwrap();
        assert_eq!(std::iter::from_fn(|| pacer.try_pay(now).ok()).count(), 95);
        for _ in 0..100 {
            (0..1000).for_each(|_| bill.as_ref().unwrap().note_request(RequestClass::List, 0));
            now += Duration::from_millis(250);
            assert_eq!(pacer.try_pay(now), Ok(()));
        }
    }

    #[test]
    fn only_amazon_is_paced_unless_the_setting_says_otherwise() {
        let paces = |setting, bills| {
            let budget = Budget::of_bills(setting, bills);
            (budget.watermark_interval().as_millis(), budget.into_pacer(Instant::now()).is_some())
        };
        assert_eq!(paces(None, [bill(true), bill(true)]), (2628, true));
        assert_eq!(paces(None, [bill(false), bill(false)]), (0, false));
        assert_eq!(paces(None, [bill(true), None]), (2628, false));
        assert_eq!(paces(None, [None, bill(true)]), (0, true));
        assert_eq!(paces(Some(0), [bill(true), bill(true)]), (0, false));
        assert_eq!(paces(Some(500), [bill(false), bill(false)]), (1314, true));
    }
}
