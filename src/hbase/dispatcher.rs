//! Hands each call in HBase's RPC to its handler, by the name of its method. Those names are unique
//! across HBase's services, so one port serves them all.

use std::sync::Arc;

use bytes::Bytes;

use super::Result;
use super::actions::Actions;
use super::admin::Admin;
use super::aggregation::Aggregator;
use super::call::{RpcCall, reply};
use super::proto::decode;
use super::scanners::Scanners;
use crate::rpc::Service;

pub struct Dispatcher {
    /// Handlers reach the service through their [`RpcCall`], which adds the caller.
    pub service: Arc<dyn Service>,
    pub actions: Actions,
    pub scanners: Scanners,
    pub aggregator: Aggregator,
    pub admin: Admin,
}

impl Dispatcher {
    /// Gives the encoded message of the response. Its cells are left in the call.
    pub async fn dispatch(
        &self,
        call: &mut RpcCall<'_>,
        method: &[u8],
        parameter: &Bytes,
    ) -> Result<Vec<u8>> {
        match method {
            b"Get" => reply(self.actions.get(call, decode(parameter)?).await?),
            b"Mutate" => reply(self.actions.mutate(call, decode(parameter)?).await?),
            b"Multi" => reply(self.actions.multi(call, decode(parameter)?).await?),
            // These are boxed, so that the futures of the common calls stay small.
            b"Scan" => reply(Box::pin(self.scanners.scan(call, decode(parameter)?)).await?),
            b"ExecService" => {
                reply(Box::pin(self.aggregator.exec_service(call, decode(parameter)?)).await?)
            }
            _ => Box::pin(self.admin.dispatch(call, method, parameter)).await,
        }
    }
}
