//! A connection on which commands go out in batches, and each batch is answered before the next.
//!
//! The `redis` crate's multiplexed connection passes each batch through channels to a driver. That
//! wakes a second thread on every round trip, which doubles what a lone caller pays.

use combine::{
    parser::combinator::AnySendSyncPartialState,
    stream::{Decoder, PointerOffset},
};
use muster_net::Io;
use redis::{Cmd, RedisResult, Value, cmd, parse_redis_value_async};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::timeout,
};

use super::endpoint::{Endpoint, RESPONSE_TIMEOUT};
use crate::BackendError;

/// The room for commands that is kept after a larger batch.
const KEPT_BYTES: usize = 64 * 1024;

pub(super) struct Session {
    io: Io,
    decoder: Decoder<AnySendSyncPartialState, PointerOffset<[u8]>>,
    outgoing: Vec<u8>,
    queued: usize,
}

impl Session {
    /// Connects and logs in.
    pub(super) async fn open(endpoint: &Endpoint) -> Result<Self, BackendError> {
        let io = endpoint.dial().await?;
        let mut session = Self { io, decoder: Decoder::new(), outgoing: Vec::new(), queued: 0 };
        let login = &endpoint.login;
        if let Some(password) = login.password() {
            let auth = cmd("AUTH").arg(login.username()).arg(password).take();
            if let Err(error) = session.ask(endpoint, &auth).await? {
                let (failure, code) = (endpoint.failure(&error), error.code().unwrap_or_default());
                // The server's own words may quote the password.
                let refused =
                    || endpoint.permanent(format_args!("the login was refused with {code}"));
                return Err(if failure.is_transient() { failure } else { refused() });
            }
        }
        if login.db() != 0 {
            let selected = session.ask(endpoint, &cmd("SELECT").arg(login.db()).take()).await?;
            selected.map_err(|error| endpoint.failure(&error))?;
        }
        Ok(session)
    }

    /// Fails if there is no answer. The inner error is the server's refusal.
    async fn ask(
        &mut self,
        endpoint: &Endpoint,
        command: &Cmd,
    ) -> Result<RedisResult<Value>, BackendError> {
        self.queue(command);
        let replies =
            timeout(RESPONSE_TIMEOUT, self.exchange()).await.map_err(|_| endpoint.silent())?;
        Ok(Value::Array(replies.map_err(|error| endpoint.failure(&error))?).extract_error())
    }

    pub(super) fn queue(&mut self, command: &Cmd) {
        command.write_packed_command(&mut self.outgoing);
        self.queued += 1;
    }

    /// Sends what is queued, and returns a reply for each command. After a failure, or if it is
    /// dropped halfway, the session is of no use.
    pub(super) async fn exchange(&mut self) -> RedisResult<Vec<Value>> {
        self.io.write_all(&self.outgoing).await?;
        self.io.flush().await?;
        self.outgoing.clear();
        self.outgoing.shrink_to(KEPT_BYTES);
        let mut replies = Vec::with_capacity(self.queued);
        for _ in 0..std::mem::take(&mut self.queued) {
            replies.push(parse_redis_value_async(&mut self.decoder, &mut self.io).await?);
        }
        Ok(replies)
    }

    /// Between batches a server says nothing, except that it is closing the connection.
    pub(super) async fn closed(&mut self) {
        _ = self.io.read(&mut [0]).await;
    }
}
