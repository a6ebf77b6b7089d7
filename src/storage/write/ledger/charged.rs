//! The ledger of a running region, whose memory counts against the server's budget.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::Ledger;
use crate::runtime::memory::{Charge, Pool};

pub struct ChargedLedger {
    ledger: Ledger,
    outcomes: Charge,
    /// Spent nonces have a limit of their own, and are also part of the memstores' share.
    spent_nonces: [Charge; 2],
}

impl ChargedLedger {
    pub fn new(ledger: Ledger, outcomes: &Arc<Pool>, spent_nonces: [&Arc<Pool>; 2]) -> Self {
        Self {
            outcomes: outcomes.charge(ledger.memory()),
            spent_nonces: spent_nonces.map(|pool| pool.charge(ledger.spent_memory())),
            ledger,
        }
    }

    pub fn recharge_outcomes(&mut self) {
        self.outcomes.set(self.ledger.memory());
    }

    /// Only a sweep changes the memory of spent nonces.
    pub fn recharge_after_sweep(&mut self) {
        self.recharge_outcomes();
        self.spent_nonces.iter_mut().for_each(|charge| charge.set(self.ledger.spent_memory()));
    }
}

impl Deref for ChargedLedger {
    type Target = Ledger;

    fn deref(&self) -> &Ledger {
        &self.ledger
    }
}

impl DerefMut for ChargedLedger {
    fn deref_mut(&mut self) -> &mut Ledger {
        &mut self.ledger
    }
}
