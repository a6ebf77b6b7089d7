//! The catalog's namespaces. The two that are built in are stored only once they are altered.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Catalog, TableEntry};
use crate::model::spec::shortened;
use crate::model::{Error, Namespace, Result};

const BUILT_IN: [&str; 2] = [Namespace::DEFAULT, Namespace::SYSTEM];

impl Catalog {
    pub fn namespace(&self, name: &str) -> Result<Namespace> {
        match self.namespaces.get(name) {
            Some(properties) => Ok(Namespace { name: name.into(), properties: properties.clone() }),
            None if BUILT_IN.contains(&name) => Ok(Namespace::new(name)),
            None => Err(Error::NamespaceNotFound(shortened(name))),
        }
    }

    /// All namespaces, in order of name.
    pub fn namespaces(&self) -> Vec<Namespace> {
        let names: BTreeSet<_> = self.namespaces.keys().map(|it| &it[..]).chain(BUILT_IN).collect();
        names.into_iter().flat_map(|name| self.namespace(name)).collect()
    }

    /// The tables of a namespace, without those of indexes.
    pub fn tables_in(&self, namespace: &str) -> Result<Vec<&TableEntry>> {
        self.namespace(namespace)?;
        let is_inside = |table: &&TableEntry| {
            Namespace::split(&table.spec.name).0 == namespace && table.spec.index_state.is_none()
        };
        Ok(self.tables.values().filter(is_inside).collect())
    }

    pub fn create_namespace(
        &mut self,
        name: String,
        properties: Vec<(String, String)>,
    ) -> Result<()> {
        if self.namespace(&name).is_ok() {
            return Err(Error::NamespaceExists(name));
        }
        self.put_namespace(Namespace { name, properties: properties.into_iter().collect() })
    }

    /// Sets properties, and removes those given without a value.
    pub fn alter_namespace(
        &mut self,
        name: &str,
        changes: Vec<(String, Option<String>)>,
    ) -> Result<()> {
        let mut namespace = self.namespace(name)?;
        for (key, value) in changes {
            match value {
                Some(value) => namespace.properties.insert(key, value),
                None => namespace.properties.remove(&key),
            };
        }
        self.put_namespace(namespace)
    }

    pub fn drop_namespace(&mut self, name: &str) -> Result<()> {
        if BUILT_IN.contains(&name) {
            let cause = format!("namespace '{name}' is reserved, and cannot be dropped");
            return Err(Error::Invalid(cause));
        }
        let tables = self.tables_in(name)?.len() as u64;
        if tables > 0 {
            return Err(Error::NamespaceNotEmpty { namespace: name.into(), tables });
        }
        Arc::make_mut(&mut self.namespaces).remove(name);
        Ok(())
    }

    pub(super) fn check_takes_tables(&self, namespace: &str) -> Result<()> {
        if namespace == Namespace::SYSTEM {
            let cause = format!("namespace '{namespace}' is reserved, and takes no tables");
            return Err(Error::Invalid(cause));
        }
        self.namespace(namespace).map(drop)
    }

    fn put_namespace(&mut self, namespace: Namespace) -> Result<()> {
        namespace.validate()?;
        Arc::make_mut(&mut self.namespaces).insert(namespace.name, namespace.properties);
        Ok(())
    }
}
