//! What the HTTP and gRPC edges share, and the one read that checks a caller's grants for both of them.

use std::sync::Arc;

use http::HeaderMap;
use muster_net::Secret;
use muster_server_kit::{Caller, Denied};
use tokio_util::sync::CancellationToken;

use crate::{
    access::Access,
    catalog::Catalog,
    environment::Environment,
    error::ReadError,
    monitor::Monitor,
    refresh::Readers,
    selector::Selector,
    settings::HttpSettings,
    source::Freshness,
    watch::{Seats, Watchers},
};

pub(crate) struct Service {
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) access: Access,
    pub(crate) watchers: Arc<Watchers>,
    pub(crate) seats: Arc<Seats>,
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
        self.follow(selector, &environment, |it, found| self.note_read(it, found)).await;
        Ok(environment)
    }

    /// Adds the client's own token for Vault, if a source reads with that.
    pub(crate) fn with_token(
        &self,
        selector: Selector,
        headers: &HeaderMap,
    ) -> Result<Selector, ReadError> {
        match self.catalog.takes_client_tokens {
            true => selector.with_token(headers.get("x-config-token")),
            false => Ok(selector),
        }
    }

    /// Has `note` take what the server can follow of a read. That leaves out what a client's token gave, since the token
    /// serves only the client's own requests.
    pub(crate) async fn follow(
        &self,
        selector: &Selector,
        environment: &Environment,
        note: impl FnOnce(&Selector, &Environment),
    ) {
        if selector.token().is_none() {
            return note(selector, environment);
        }
        let selector = selector.without_token();
        let answer = Box::pin(self.catalog.answer(&selector, Freshness::Polled)).await;
        if let Ok(answer) = answer
            && let Ok(environment) = Box::pin(self.catalog.served(&selector, &answer)).await
        {
            note(&selector, &environment);
        }
    }

    pub(crate) fn note_read(&self, selector: &Selector, environment: &Environment) {
        self.monitor.note(selector, environment);
    }
}
