//! The servers that a client can ask about the database as a whole.

use std::sync::Arc;

use crate::model::{Error, Result};
use crate::rpc::links::Links;

pub struct Seeds {
    /// The addresses that the user gave, then the members that one of them last named.
    addresses: Vec<Arc<str>>,
    given: usize,
    current: usize,
    is_cluster: bool,
}

impl Seeds {
    pub fn parse(list: &str) -> Result<Self> {
        let addresses = list.split(',').map(str::trim).filter(|address| !address.is_empty());
        let addresses: Vec<_> = addresses.map(Arc::from).collect();
        if addresses.is_empty() {
            return Err(Error::Invalid("no address is given to connect to".into()));
        }
        Ok(Self { given: addresses.len(), current: 0, is_cluster: addresses.len() > 1, addresses })
    }

    pub fn given(&self) -> &[Arc<str>] {
        &self.addresses[..self.given]
    }

    pub fn is_cluster(&self) -> bool {
        self.is_cluster
    }

    pub fn learn(&mut self, members: &[String]) {
        self.is_cluster |= !members.is_empty();
        self.addresses.truncate(self.given);
        for member in members {
            if !self.addresses.iter().any(|known| **known == **member) {
                self.addresses.push(member[..].into());
            }
        }
    }

    /// Chooses the same server as before, unless that has failed lately.
    pub fn choose(&mut self, links: &Links) -> Arc<str> {
        let count = self.addresses.len();
        let mut turns = (self.current..self.current + count).map(|turn| turn % count);
        let healthy = turns.find(|at| count == 1 || !links.has_failed_lately(&self.addresses[*at]));
        self.current = healthy.unwrap_or(self.current % count);
        self.addresses[self.current].clone()
    }

    /// Moves on to the next server, since one that is cut off may answer with stale locations.
    pub fn rotate(&mut self) {
        self.current += 1;
    }
}
