//! The `Access` service, which tells a caller who it is and what it may do.

use muster_proto::access::{Identity, WhoAmIRequest, access_server::Access};
use tonic::{Request, Response, Status};

use super::{Caller, Users};

pub(crate) struct WhoAmI(pub(crate) Users);

#[tonic::async_trait]
impl Access for WhoAmI {
    async fn who_am_i(
        &self,
        request: Request<WhoAmIRequest>,
    ) -> Result<Response<Identity>, Status> {
        let caller = Caller::of(&request);
        Ok(Response::new(Identity {
            name: caller.name().to_owned(),
            grants: Some(caller.grants().into()),
            has_users: self.0.exist(),
        }))
    }
}
