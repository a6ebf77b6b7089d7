//! The part of [`Admin`] that is about regions and the servers that they are on.

use bytes::Bytes;

use super::Admin;
use crate::model::ids::RegionId;
use crate::model::server_group::{GroupChange, ServerGroup};
use crate::model::{Error, Result, ToBytes};
use crate::rpc::message::{AdminRequest, RegionInfo, Response};
use crate::rpc::unexpected_response;

fn owned(key: impl ToBytes) -> Bytes {
    Bytes::copy_from_slice(key.to_bytes().as_ref())
}

impl Admin {
    /// The regions of an enabled table, in order of key.
    pub async fn list_regions(&self, table: &str) -> Result<Vec<RegionInfo>> {
        self.regions(AdminRequest::ListRegions { table: table.into(), row: None }).await
    }

    /// The region of an enabled table that holds a row.
    pub async fn locate_region(&self, table: &str, row: impl ToBytes) -> Result<RegionInfo> {
        let request = AdminRequest::ListRegions { table: table.into(), row: Some(owned(row)) };
        self.regions(request).await?.pop().ok_or_else(unexpected_response)
    }

    /// Splits each region of a table that has more than one row, near its middle.
    pub async fn split_table(&self, table: &str) -> Result<()> {
        // By id, so that a retry does not split the halves again.
        for region in self.list_regions(table).await? {
            match self.split_region(region.id).await {
                Err(Error::RegionNotFound(_) | Error::Unsplittable(_)) => {}
                result => result?,
            }
        }
        Ok(())
    }

    /// Splits the region that holds this key, so that a region begins with it.
    pub async fn split_table_at(&self, table: &str, key: impl ToBytes) -> Result<()> {
        self.run(AdminRequest::SplitTable { table: table.into(), key: owned(key) }).await
    }

    /// Splits a region near its middle. Both halves get new ids.
    pub async fn split_region(&self, region: RegionId) -> Result<()> {
        self.run(AdminRequest::SplitRegion { region, key: None }).await
    }

    /// Splits a region at a key inside it.
    pub async fn split_region_at(&self, region: RegionId, key: impl ToBytes) -> Result<()> {
        self.run(AdminRequest::SplitRegion { region, key: Some(owned(key)) }).await
    }

    /// Makes one region, with a new id, of two or more neighbours.
    pub async fn merge_regions(&self, regions: &[RegionId]) -> Result<()> {
        self.run(AdminRequest::Merge(regions.into())).await
    }

    /// Moves a region to the server with this address, or else to the least loaded other server
    /// of its group, if there is one.
    pub async fn move_region(&self, region: RegionId, server: Option<&str>) -> Result<()> {
        self.run(AdminRequest::Move { region, server: server.map(Into::into) }).await
    }

    /// Balances the servers now, even if the balancer is off, and gives the number of moves.
    /// No timeout applies.
    pub async fn balance(&self) -> Result<u64> {
        self.count(AdminRequest::Balance).await
    }

    /// Turns automatic balancing on or off, and says whether it was on.
    pub async fn set_balancer(&self, is_on: bool) -> Result<bool> {
        Ok(self.count(AdminRequest::SetBalancer(is_on)).await? > 0)
    }

    /// Every server group, in order of name.
    pub async fn list_server_groups(&self) -> Result<Vec<ServerGroup>> {
        match self.call(AdminRequest::ListGroups).await? {
            Response::Groups(groups) => Ok(groups),
            _ => Err(unexpected_response()),
        }
    }

    /// Creates a group with no servers and no namespaces.
    pub async fn add_server_group(&self, group: &str) -> Result<()> {
        self.change_group(group, GroupChange::Add).await
    }

    /// Removes a group that has no servers and no namespaces.
    pub async fn remove_server_group(&self, group: &str) -> Result<()> {
        self.change_group(group, GroupChange::Remove).await
    }

    /// Puts servers, given by address, in a group. Their regions follow in the background.
    pub async fn move_servers_to_group(&self, group: &str, servers: &[&str]) -> Result<()> {
        self.change_group(group, GroupChange::TakeServers(names(servers))).await
    }

    /// Keeps namespaces on the servers of a group. Their regions follow in the background.
    pub async fn move_namespaces_to_group(&self, group: &str, namespaces: &[&str]) -> Result<()> {
        let namespaces = names(namespaces);
        self.change_group(group, GroupChange::TakeNamespaces(namespaces)).await
    }

    async fn change_group(&self, group: &str, change: GroupChange) -> Result<()> {
        self.run(AdminRequest::ChangeGroup { group: group.into(), change }).await
    }

    async fn regions(&self, request: AdminRequest) -> Result<Vec<RegionInfo>> {
        match self.call(request).await? {
            Response::Regions(regions) => Ok(regions),
            _ => Err(unexpected_response()),
        }
    }

    pub(super) async fn count(&self, request: AdminRequest) -> Result<u64> {
        match self.call(request).await? {
            Response::Changed(count) => Ok(count),
            _ => Err(unexpected_response()),
        }
    }
}

fn names(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.into()).collect()
}
