//! The coprocessors that are compiled into a server.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Coprocessor;
use super::audit::Audit;
use crate::model::{Error, Result};

/// The named arguments that a coprocessor is given when it is loaded.
pub type Arguments = BTreeMap<String, String>;

type Factory = dyn Fn(&Arguments) -> Result<Arc<dyn Coprocessor>> + Send + Sync;

/// Makes coprocessors by name. It starts with the built-in ones.
#[derive(Clone)]
pub struct Registry(BTreeMap<String, Arc<Factory>>);

impl Default for Registry {
    fn default() -> Self {
        let mut registry = Self(BTreeMap::new());
        registry.register("audit", Audit::new);
        registry
    }
}

impl Registry {
    /// Registers a coprocessor's constructor under a name. Every node of a cluster must register
    /// the same names.
    pub fn register<C: Coprocessor>(
        &mut self,
        name: impl Into<String>,
        make: impl Fn(&Arguments) -> Result<C> + Send + Sync + 'static,
    ) {
        self.0.insert(name.into(), Arc::new(move |arguments| Ok(Arc::new(make(arguments)?))));
    }

    pub(crate) fn make(&self, name: &str, arguments: &Arguments) -> Result<Arc<dyn Coprocessor>> {
        let known = || self.0.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        let unknown =
            || Error::Invalid(format!("this server has none of that name, only: {}", known()));
        self.0.get(name).ok_or_else(unknown)?(arguments)
    }
}

impl PartialEq for Registry {
    fn eq(&self, other: &Self) -> bool {
        self.0.keys().eq(other.0.keys())
    }
}

impl std::fmt::Debug for Registry {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_list().entries(self.0.keys()).finish()
    }
}
