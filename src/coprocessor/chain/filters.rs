//! The custom filters of a table.

use std::sync::Arc;

use super::{Chain, contain, no_such};
use crate::filter::{CustomFilters, Judge};
use crate::model::{Cell, Result};

struct Contained {
    name: Arc<str>,
    judge: Box<dyn Judge>,
}

impl CustomFilters for Chain {
    fn start(&self, name: &str, argument: &[u8]) -> Result<Box<dyn Judge>> {
        let loaded = self.named(name, "filter", |it| it.is_filter)?;
        let start =
            || loaded.coprocessor.filter().ok_or_else(|| no_such("filter", name))?.start(argument);
        Ok(Box::new(Contained { name: loaded.name.clone(), judge: contain(name, start)? }))
    }
}

impl Judge for Contained {
    fn passes_key(&mut self, key: &[u8]) -> Result<bool> {
        contain(&self.name, || self.judge.passes_key(key))
    }

    fn passes_cell(&mut self, cell: &Cell<'_>) -> Result<bool> {
        contain(&self.name, || self.judge.passes_cell(cell))
    }
}
