//! What the HTTP and gRPC edges share, and the one read that checks a caller's grants for both of them.

use std::sync::Arc;

use muster_net::Secret;
use muster_server_kit::{Caller, Denied};
use tokio_util::sync::CancellationToken;

use crate::{
    access::Access, catalog::Catalog, environment::Environment, error::ReadError, monitor::Monitor,
    refresh::Readers, selector::Selector, settings::HttpSettings, watch::Watchers,
};

pub(crate) struct Service {
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) access: Access,
    pub(crate) watchers: Arc<Watchers>,
    /// Present when Spring applications are refreshed.
    pub(crate) readers: Option<Arc<Readers>>,
    pub(crate) monitor: Arc<Monitor>,
    pub(crate) http: HttpSettings,
    pub(crate) decrypts_files: bool,
    pub(crate) webhook_secret: Option<Secret>,
    pub(crate) stopping: CancellationToken,
}

impl Service {
    /// Reads an environment, if the caller may have all of it.
    pub(crate) async fn read<E: From<Denied> + From<ReadError>>(
        &self,
        caller: &Caller,
        selector: &Selector,
    ) -> Result<Arc<Environment>, E> {
        Access::check_selector(caller, selector)?;
        let environment = self.catalog.read(selector).await?;
        self.access.check_environment(caller, selector, &environment)?;
        self.note_read(selector, &environment);
        Ok(environment)
    }

    pub(crate) fn note_read(&self, selector: &Selector, environment: &Environment) {
        self.monitor.note(selector, environment);
    }
}
