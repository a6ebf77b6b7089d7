//! The rights that reads and writes need, family by family.

use super::Permit;
use crate::actors::node::{OnlineRegion, not_serving};
use crate::model::{Action, EditKind, Error, Filter, Query, Result, Rights, Scope};

impl Permit {
    fn on_family(&self, region: &OnlineRegion, family: &str) -> Rights {
        let table = &region.view.region.table;
        match table.index_state {
            None => self.held().on_family(&table.name, family),
            Some(_) => self.held().on(&self.scope_of(&table.name)),
        }
    }

    /// Grants go by name, and the region may be of a table that has given its name up.
    fn check_current(&self, region: &OnlineRegion) -> Result<()> {
        let region = &region.view.region;
        let is_current =
            self.catalog.table(&region.table.name).is_ok_and(|it| it.spec.id == region.table.id);
        is_current.then_some(()).ok_or_else(|| not_serving(region.id))
    }

    /// Trying every id must not tell the names of tables.
    fn region_denial(&self, right: Rights, region: &OnlineRegion, family: Option<&str>) -> Error {
        let (id, table) = (region.view.region.id, &region.view.region.table.name);
        match (self.need_sight(table), family) {
            (Err(_), _) => self.denial(right, format_args!("the table of region {id}")),
            (Ok(()), Some(family)) => self.denial(right, Scope::family(table, family)),
            (Ok(()), None) => self.denial(right, Scope::table(table)),
        }
    }

    fn need_family(&self, right: Rights, region: &OnlineRegion, family: &str) -> Result<()> {
        let is_allowed = self.on_family(region, family).intersects(right);
        is_allowed.then_some(()).ok_or_else(|| self.region_denial(right, region, Some(family)))
    }

    pub(super) fn need_all_families(&self, right: Rights, region: &OnlineRegion) -> Result<()> {
        self.check_current(region)?;
        let mut families = region.view.region.table.families.iter();
        let is_allowed =
            families.all(|it| self.on_family(region, &it.schema.name).intersects(right));
        is_allowed.then_some(()).ok_or_else(|| self.region_denial(right, region, None))
    }

    /// A bulk load adds files to the table, and pauses the writes to all its families.
    pub(super) fn check_load(&self, region: &OnlineRegion) -> Result<()> {
        self.check_current(region)?;
        self.need_on_table(Rights::CREATE, &region.view.region.table.name)
            .map_err(|_| self.region_denial(Rights::CREATE, region, None))
    }

    pub fn reads_all(&self, region: &OnlineRegion) -> bool {
        self.need_all_families(Rights::READ, region).is_ok()
    }

    /// A query that names no family is made to name the readable ones, so nothing after this,
    /// filters included, meets a cell of another.
    pub fn narrow(&self, region: &OnlineRegion, query: &mut Query) -> Result<()> {
        self.check_current(region)?;
        let table = &region.view.region.table;
        if self.held().on_table(&table.name).intersects(Rights::READ) {
            return Ok(());
        }
        query.validate()?;
        query
            .columns()
            .try_for_each(|(family, _)| self.need_family(Rights::READ, region, family))?;
        if query.columns().next().is_none() {
            for family in table.families.iter().map(|family| &family.schema.name) {
                if self.on_family(region, family).intersects(Rights::READ) {
                    query.add_family(family);
                }
            }
            query.columns().next().ok_or_else(|| self.region_denial(Rights::READ, region, None))?;
        }
        // Such a filter would leak nothing, but would take the column for missing.
        let filter = query.filter.as_ref().map(|filter| filter.decode()).transpose()?;
        let mut parts: Vec<&Filter> = filter.iter().collect();
        while let Some(part) = parts.pop() {
            parts.extend(part.children());
            if let Some(family) = part.tested_family() {
                self.need_family(Rights::READ, region, &String::from_utf8_lossy(family))?;
            }
        }
        Ok(())
    }

    /// What a write's answer depends on, its user must be able to read.
    pub fn check_action(&self, region: &OnlineRegion, action: &mut Action) -> Result<()> {
        let mutation = match action {
            Action::Get(get) => return self.narrow(region, &mut get.query),
            Action::Mutate(mutation) => mutation,
        };
        self.check_current(region)?;
        let mut checked = None;
        for edit in mutation
            .edits()
            .filter(|it| checked.replace((it.kind, it.family)) != Some((it.kind, it.family)))
        {
            match edit.kind {
                EditKind::DeleteRow => self.need_all_families(Rights::WRITE, region)?,
                EditKind::Increment | EditKind::Append => {
                    self.need_family(Rights::WRITE, region, edit.family)?;
                    self.need_family(Rights::READ, region, edit.family)?;
                }
                EditKind::Put
                | EditKind::DeleteFamily
                | EditKind::DeleteFamilyVersion
                | EditKind::DeleteColumn
                | EditKind::DeleteVersion => {
                    self.need_family(Rights::WRITE, region, edit.family)?
                }
            }
        }
        mutation.condition.iter_mut().try_for_each(|it| self.narrow(region, &mut it.query))
    }
}
