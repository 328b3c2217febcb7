//! The Protobuf codec of every gRPC stream. A registry has tens of thousands of idle streams, so their buffers start small.

use std::marker::PhantomData;

use bytes::Buf;
use prost::Message;
use tonic::{
    Status,
    codec::{BufferSettings, DecodeBuf, Decoder},
};
use tonic_prost::ProstEncoder;

/// Each stream holds two buffers for as long as it is open, and most only ever carry pings. They grow on demand.
const BUFFER_BYTES: usize = 256;

/// Messages that are ready together are sent together, up to this size. It is tonic's default.
const BATCH_BYTES: usize = 32 * 1024;

/// The codec of all the generated clients and servers.
#[derive(Debug)]
pub struct Codec<Sent, Received>(PhantomData<fn(Sent) -> Received>);

impl<Sent, Received> Default for Codec<Sent, Received> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Sent, Received> tonic::codec::Codec for Codec<Sent, Received>
where
    Sent: Message + 'static,
    Received: Message + Default + 'static,
{
    type Encode = Sent;
    type Decode = Received;
    type Encoder = ProstEncoder<Sent>;
    type Decoder = Self;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(self.buffer_settings())
    }

    fn decoder(&mut self) -> Self::Decoder {
        Self::default()
    }
}

impl<Sent, Received: Message + Default> Decoder for Codec<Sent, Received> {
    type Item = Received;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Received>, Status> {
        // Reading numbers straight from tonic's buffer would take half as long again.
        let message = Received::decode(buffer.copy_to_bytes(buffer.remaining()));
        message.map(Some).map_err(|error| Status::internal(error.to_string()))
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(BUFFER_BYTES, BATCH_BYTES)
    }
}
