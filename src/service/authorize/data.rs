//! The rights that reads and writes need, family by family.

use super::Permit;
use crate::actors::node::{OnlineRegion, not_serving};
use crate::model::spec::RegionSpec;
use crate::model::{Action, EditKind, Error, Filter, Query, Result, Rights, Scope};

/// A user's rights on the data of one region.
pub struct DataRights<'a> {
    permit: &'a Permit,
    region: &'a RegionSpec,
}

impl<'a> DataRights<'a> {
    pub fn new(permit: &'a Permit, region: &'a OnlineRegion) -> Self {
        Self { permit, region: &region.view.region }
    }

    fn on_family(&self, family: &str) -> Rights {
        let table = &self.region.table;
        match table.index_state {
            None => self.permit.held().on_family(&table.name, family),
            Some(_) => self.permit.held().on(&self.permit.scope_of(&table.name)),
        }
    }

    /// Grants go by a table's name, so this refuses a region of a table that no longer has that
    /// name.
    fn check_current(&self) -> Result<()> {
        let region = self.region;
        let is_current = self
            .permit
            .catalog
            .table(&region.table.name)
            .is_ok_and(|it| it.spec.id == region.table.id);
        is_current.then_some(()).ok_or_else(|| not_serving(region.id))
    }

    /// Names the table only to a user who may see it, or trying every region id would reveal them
    /// all.
    fn region_denial(&self, right: Rights, family: Option<&str>) -> Error {
        let (id, table) = (self.region.id, &self.region.table.name);
        match (self.permit.need_to_describe(table), family) {
            (Err(_), _) => self.permit.denial(right, format_args!("the table of region {id}")),
            (Ok(()), Some(family)) => self.permit.denial(right, Scope::family(table, family)),
            (Ok(()), None) => self.permit.denial(right, Scope::table(table)),
        }
    }

    fn need_family(&self, right: Rights, family: &str) -> Result<()> {
        let is_allowed = self.on_family(family).intersects(right);
        is_allowed.then_some(()).ok_or_else(|| self.region_denial(right, Some(family)))
    }

    pub(super) fn need_all_families(&self, right: Rights) -> Result<()> {
        self.check_current()?;
        let mut families = self.region.table.families.iter();
        let is_allowed = families.all(|it| self.on_family(&it.schema.name).intersects(right));
        is_allowed.then_some(()).ok_or_else(|| self.region_denial(right, None))
    }

    /// A bulk load adds files to the table, and pauses the writes to all its families.
    pub(super) fn check_bulk_load(&self) -> Result<()> {
        self.check_current()?;
        self.permit
            .need_on_table(Rights::CREATE, &self.region.table.name)
            .map_err(|_| self.region_denial(Rights::CREATE, None))
    }

    pub fn can_read_all(&self) -> bool {
        self.need_all_families(Rights::READ).is_ok()
    }

    /// Checks a query. One that names no family is made to name the readable ones, so that no later
    /// step, filters included, meets a cell that the user may not read.
    pub fn narrow(&self, query: &mut Query) -> Result<()> {
        self.check_current()?;
        let table = &self.region.table;
        if self.permit.held().on_table(&table.name).intersects(Rights::READ) {
            return Ok(());
        }
        query.validate()?;
        query.columns().try_for_each(|(family, _)| self.need_family(Rights::READ, family))?;
        if query.columns().next().is_none() {
            for family in table.families.iter().map(|family| &family.schema.name) {
                if self.on_family(family).intersects(Rights::READ) {
                    query.add_family(family);
                }
            }
            query.columns().next().ok_or_else(|| self.region_denial(Rights::READ, None))?;
        }
        // A filter on an unreadable family would leak nothing, but would take its column for
        // missing.
        let filter = query.filter.as_ref().map(|filter| filter.decode()).transpose()?;
        let mut parts: Vec<&Filter> = filter.iter().collect();
        while let Some(part) = parts.pop() {
            parts.extend(part.children());
            if let Some(family) = part.tested_family() {
                self.need_family(Rights::READ, &String::from_utf8_lossy(family))?;
            }
        }
        Ok(())
    }

    /// A write also needs `READ` on whatever its answer depends on.
    pub fn check_action(&self, action: &mut Action) -> Result<()> {
        let mutation = match action {
            Action::Get(get) => return self.narrow(&mut get.query),
            Action::Mutate(mutation) => mutation,
        };
        self.check_current()?;
        let mut checked = None;
        for edit in mutation
            .edits()
            .filter(|it| checked.replace((it.kind, it.family)) != Some((it.kind, it.family)))
        {
            match edit.kind {
                EditKind::DeleteRow => self.need_all_families(Rights::WRITE)?,
                EditKind::Increment | EditKind::Append => {
                    self.need_family(Rights::WRITE, edit.family)?;
                    self.need_family(Rights::READ, edit.family)?;
                }
                EditKind::Put
                | EditKind::DeleteFamily
                | EditKind::DeleteFamilyVersion
                | EditKind::DeleteColumn
                | EditKind::DeleteVersion => self.need_family(Rights::WRITE, edit.family)?,
            }
        }
        mutation.condition.iter_mut().try_for_each(|it| self.narrow(&mut it.query))
    }
}
