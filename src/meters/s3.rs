//! The requests that this process sends to S3, and what Amazon would charge for them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Count, labels};

const NANODOLLARS_PER_DOLLAR: f64 = 1e9;

labels! {
    /// The kinds of request that Amazon prices. `Put` includes each step of an upload in parts.
    RequestClass { Put = "put", List = "list", Get = "get", Delete = "delete" }
}

/// Answers that asked for fewer requests, such as `SlowDown`.
pub static THROTTLED: Count = Count::new();
/// Requests that were sent again because the first was slow to answer.
pub static HEDGES: Count = Count::new();

static REQUESTS: [Count; 4] = [const { Count::new() }; 4];
static NANODOLLARS: [Count; 4] = [const { Count::new() }; 4];

impl RequestClass {
    pub fn requests(self) -> &'static Count {
        &REQUESTS[self as usize]
    }

    /// What the requests of this class have cost so far.
    pub fn dollars(self) -> f64 {
        NANODOLLARS[self as usize].get() as f64 / NANODOLLARS_PER_DOLLAR
    }
}

/// Amazon's list prices in `us-east-1`, in billionths of a US dollar.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Prices {
    /// A listing costs the same, and a deletion is free.
    put: u64,
    get: u64,
    uploaded_gib: u64,
    downloaded_gib: u64,
}

impl Prices {
    pub const STANDARD: Self = Self { put: 5000, get: 400, uploaded_gib: 0, downloaded_gib: 0 };
    pub const EXPRESS: Self =
        Self { put: 1130, get: 30, uploaded_gib: 3_200_000, downloaded_gib: 600_000 };

    pub fn dollars_per_put(&self) -> f64 {
        self.put as f64 / NANODOLLARS_PER_DOLLAR
    }
}

/// What the requests to one root on S3 have cost.
#[derive(Debug)]
pub struct Bill {
    /// Whether the server is Amazon's. If not, the prices are only what Amazon would charge.
    pub is_amazon: bool,
    pub prices: Prices,
    /// This counts even while metrics are off, since the log is paced by it.
    write_nanodollars: AtomicU64,
}

impl Bill {
    pub fn new(is_amazon: bool, prices: Prices) -> Self {
        Self { is_amazon, prices, write_nanodollars: AtomicU64::new(0) }
    }

    pub fn note_request(&self, class: RequestClass, sent_bytes: u64) {
        let Prices { put, get, uploaded_gib, .. } = self.prices;
        let price = match class {
            RequestClass::Put => put + per_gib(uploaded_gib, sent_bytes),
            RequestClass::List => put,
            RequestClass::Get => get,
            RequestClass::Delete => 0,
        };
        class.requests().add(1);
        NANODOLLARS[class as usize].add(price);
        if class != RequestClass::Get {
            self.write_nanodollars.fetch_add(price, Relaxed);
        }
    }

    pub fn note_download(&self, bytes: u64) {
        NANODOLLARS[RequestClass::Get as usize].add(per_gib(self.prices.downloaded_gib, bytes));
    }

    /// The cost of the PUTs and listings so far.
    pub fn write_dollars(&self) -> f64 {
        self.write_nanodollars.load(Relaxed) as f64 / NANODOLLARS_PER_DOLLAR
    }
}

fn per_gib(price: u64, bytes: u64) -> u64 {
    price.saturating_mul(bytes) >> 30
}
