//! Responses that are encoded once and sent to many.

use std::convert::Infallible;

use bytes::{Buf, BufMut, Bytes};
use muster_proto::config::{WatchResponse, watch_response::Response};
use prost::{
    DecodeError, Message,
    encoding::{DecodeContext, WireType, skip_field},
};

use super::convert;
use crate::environment::Environment;

/// The bytes of some message.
#[derive(Clone, Debug)]
pub(super) struct Encoded(Bytes);

impl Encoded {
    pub(super) fn environment(environment: &Environment) -> Self {
        Self::kept(environment, "Environment", || convert::environment(environment))
    }

    pub(super) fn update(environment: &Environment) -> Self {
        let response = || Some(Response::Environment(convert::environment(environment)));
        Self::kept(environment, "WatchResponse", || WatchResponse { response: response() })
    }

    fn kept<M: Message>(
        environment: &Environment,
        name: &'static str,
        message: impl FnOnce() -> M,
    ) -> Self {
        let Ok(bytes) =
            environment.encoded(name, || Ok::<_, Infallible>(message().encode_to_vec()));
        Self(bytes)
    }
}

impl From<Response> for Encoded {
    fn from(response: Response) -> Self {
        Self(WatchResponse { response: Some(response) }.encode_to_vec().into())
    }
}

impl Message for Encoded {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        buffer.put_slice(&self.0);
    }

    fn encoded_len(&self) -> usize {
        self.0.len()
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        skip_field(wire_type, tag, buffer, context)
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}
