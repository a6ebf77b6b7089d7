//! The rights that each admin request needs, and what of its response a user may see.

use super::Permit;
use crate::catalog::Snapshot;
use crate::model::access::AccessChange;
use crate::model::ids::RegionId;
use crate::model::index::IndexedColumn;
use crate::model::namespace::canonical;
use crate::model::{Error, Namespace, Result, Rights, Scope, TableChange};
use crate::rpc::message::{AdminRequest, Response};

/// A user's rights to manage tables, namespaces and the cluster.
pub struct AdminRights<'a> {
    permit: &'a Permit,
}

impl<'a> AdminRights<'a> {
    pub fn new(permit: &'a Permit) -> Self {
        Self { permit }
    }

    fn need_cluster_admin(&self) -> Result<()> {
        self.permit.need(Rights::ADMIN, &Scope::Cluster)
    }

    fn need_to_manage(&self, table: &str, family: Option<&str>) -> Result<()> {
        let scope = match family {
            Some(family) if !table.contains('#') => Scope::family(table, family),
            _ => self.permit.scope_of(table),
        };
        self.permit.need(Rights::CREATE | Rights::ADMIN, &scope)
    }

    fn need_to_create(&self, table: &str) -> Result<()> {
        self.permit
            .need(Rights::CREATE | Rights::ADMIN, &Scope::namespace(Namespace::split(table).0))
    }

    fn need_to_manage_region(&self, id: RegionId, family: Option<&str>) -> Result<()> {
        self.need_to_manage(&self.permit.catalog.region(id)?.table.name, family).map_err(|_| {
            self.permit
                .denial(Rights::CREATE | Rights::ADMIN, format_args!("the table of region {id}"))
        })
    }

    fn need_region_admin(&self, id: RegionId) -> Result<()> {
        // This node may not have heard of a region that the master has.
        let Ok(region) = self.permit.catalog.region(id) else {
            return self.need_cluster_admin().map_err(|_| Error::RegionNotFound(id));
        };
        self.permit.need_on_table(Rights::ADMIN, &region.table.name).map_err(|_| {
            self.permit.denial(Rights::ADMIN, format_args!("the table of region {id}"))
        })
    }

    /// An observer acts with the server's rights, so whoever attaches one gains those. Removing one
    /// needs as much, since it may be there to audit the table's own admins.
    fn need_to_change_coprocessors(&self) -> Result<()> {
        self.need_cluster_admin().map_err(|_| {
            self.permit.denial(
                Rights::ADMIN,
                "the cluster, which attaching or removing a coprocessor needs",
            )
        })
    }

    fn need_snapshot_admin(&self, name: &str) -> Result<&Snapshot> {
        let snapshot = self.permit.catalog.snapshot(name)?;
        self.permit
            .need(Rights::ADMIN, &snapshot.scope)
            .map_err(|_| self.permit.denial(Rights::ADMIN, format_args!("snapshot '{name}'")))?;
        Ok(snapshot)
    }

    /// Making a table from a snapshot also attaches the snapshot's coprocessors to it.
    fn need_to_restore(&self, snapshot: &Snapshot, table: &str) -> Result<()> {
        let attached = match self.permit.catalog.table(table) {
            Ok(table) => &table.spec.coprocessors[..],
            Err(_) => self.need_to_create(table).map(|()| &[][..])?,
        };
        let is_same = attached == snapshot.spec().coprocessors;
        if is_same { Ok(()) } else { self.need_to_change_coprocessors() }
    }

    fn check_table_change(&self, table: &str, change: &TableChange) -> Result<()> {
        use TableChange::*;
        match change {
            ModifyFamily(family) => self.need_to_manage(table, Some(&family.name)),
            DropFamily(family) => self.need_to_manage(table, Some(family)),
            AddFamily(_) | Durability(_) | ReadOnly(_) => self.need_to_manage(table, None),
            MaxFileSize(_) | MemstoreFlushSize(_) | SplitEnabled(_) => {
                self.need_to_manage(table, None)
            }
            AddCoprocessor(_) | DropCoprocessor(_) => self.need_to_change_coprocessors(),
        }
    }

    pub(super) fn check(&self, request: &AdminRequest) -> Result<()> {
        use AdminRequest::*;
        match request {
            // Anyone may ask, since the responses are redacted.
            List { namespace: None, .. }
            | ListNamespaces
            | ListGrants
            | ListTokens
            | ListQuotas => Ok(()),
            WhoAmI | ListSnapshots { .. } => Ok(()),

            Describe(table) | IsAvailable(table) | ListRegions { table, .. } => {
                self.permit.need_to_describe(table)
            }
            // A heat map shows the keys of rows, whichever family has their cells.
            Heat { table, .. } => self.permit.need_on_table(Rights::READ, table),
            List { namespace: Some(name), .. } | DescribeNamespace(name) => {
                let is_inside = self.permit.held().has_any_in_namespace(name);
                is_inside
                    .then_some(())
                    .ok_or_else(|| self.permit.denial(Rights::ALL, Scope::namespace(name)))
            }

            Create { schema, .. } if schema.coprocessors.is_empty() => {
                self.need_to_create(&schema.name)
            }
            Create { .. } => self.need_to_change_coprocessors(),
            Modify(schema) => {
                self.need_to_manage(&schema.name, None)?;
                let is_same = self.permit.catalog.table(&schema.name)?.spec.coprocessors
                    == schema.coprocessors;
                if is_same { Ok(()) } else { self.need_to_change_coprocessors() }
            }
            Alter { table, changes } if changes.is_empty() => self.need_to_manage(table, None),
            Alter { table, changes } => {
                changes.iter().try_for_each(|it| self.check_table_change(table, it))
            }
            Disable(table) | Enable(table) | Drop(table) | Truncate { table, .. } => {
                self.need_to_manage(table, None)
            }
            Flush { table, family } | Compact { table, family, .. } => {
                self.need_to_manage(table, family.as_deref())
            }
            FlushRegion(region) => self.need_to_manage_region(*region, None),
            CompactRegion { region, family, .. } => {
                self.need_to_manage_region(*region, family.as_deref())
            }
            CreateIndex(IndexedColumn { table, family, .. })
            | DropIndex(IndexedColumn { table, family, .. })
            | CleanIndex { column: IndexedColumn { table, family, .. }, keys: None } => {
                self.need_to_manage(table, Some(family))
            }
            CleanIndex { column, keys: Some(_) } => {
                self.permit.need(Rights::READ, &Scope::family(&column.table, &column.family))
            }

            SplitTable { table, .. } => self.permit.need_on_table(Rights::ADMIN, table),
            SplitRegion { region, .. } | Move { region, .. } => self.need_region_admin(*region),
            Merge(regions) => regions.iter().try_for_each(|region| self.need_region_admin(*region)),

            Snapshot { table, .. } => self.permit.need_on_table(Rights::ADMIN, table),
            CloneSnapshot { snapshot, table } => {
                self.need_to_create(table)?;
                self.need_to_restore(self.need_snapshot_admin(snapshot)?, table)
            }
            RestoreSnapshot(name) => {
                let snapshot = self.need_snapshot_admin(name)?;
                self.need_to_restore(snapshot, &snapshot.table)
            }
            DeleteSnapshot(name) => self.need_snapshot_admin(name).map(drop),
            Storage(_) => self.need_cluster_admin(),

            // A namespace's properties hold its quotas and its server group.
            CreateNamespace { .. } | AlterNamespace { .. } | DropNamespace(_) => {
                self.need_cluster_admin()
            }
            SetCompaction(_) | SetCompactionThrottle(_) | FinalizeUpgrade => {
                self.need_cluster_admin()
            }
            Status | Balance | SetBalancer(_) | ChangeGroup { .. } | ListGroups => {
                self.need_cluster_admin()
            }

            ChangeAccess(AccessChange::Grant(grant) | AccessChange::Revoke(grant)) => {
                self.permit.need(Rights::ADMIN, &grant.scope)
            }
            ChangeAccess(AccessChange::RevokeTokens { user, .. }) if *user == *self.permit.user => {
                Ok(())
            }
            ChangeAccess(AccessChange::AddToken { .. } | AccessChange::RevokeTokens { .. }) => {
                self.need_cluster_admin()
            }
        }
    }

    /// Removes from a response what the user may not see.
    pub fn redact(&self, response: &mut Response) {
        let held = self.permit.held();
        let is_admin = held.on_cluster().intersects(Rights::ADMIN);
        match response {
            Response::Tables(tables) => {
                tables.retain(|table| self.permit.need_to_describe(&table.schema.name).is_ok());
                for table in tables {
                    let name = canonical(&table.schema.name);
                    table.indexes.retain(|it| held.on_family(name, &it.family) != Rights::NONE);
                    if !held.on_table(name).intersects(Rights::CREATE | Rights::ADMIN) {
                        table.schema.coprocessors.iter_mut().for_each(|it| it.arguments.clear());
                    }
                }
            }
            Response::Namespaces(all) => all.retain(|it| held.has_any_in_namespace(&it.name)),
            Response::Quotas(all) => {
                all.retain(|it| held.on_namespace(&it.namespace) != Rights::NONE)
            }
            Response::Grants(all) => {
                all.retain(|it| {
                    *it.user == *self.permit.user || held.on(&it.scope).intersects(Rights::ADMIN)
                });
            }
            Response::Snapshots(all) => all.retain(|it| self.need_snapshot_admin(&it.name).is_ok()),
            Response::Tokens(all) => all.retain(|it| *it.user == *self.permit.user || is_admin),
            _ => {}
        }
    }
}
