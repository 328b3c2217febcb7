//! A network in memory, so that tests can run real clients and servers with a paused clock.

use std::{collections::HashMap, io, sync::Arc};

use parking_lot::Mutex;
use tokio::{io::DuplexStream, sync::mpsc};

use super::Address;

const PIPE_CAPACITY: usize = 64 * 1024;
const BACKLOG: usize = 4096;

/// A network of in-memory pipes. Nothing on it waits for the operating system, so tests on it can pause the clock.
#[derive(Clone, Debug, Default)]
pub struct MemoryNetwork {
    listeners: Arc<Mutex<HashMap<Address, mpsc::Sender<DuplexStream>>>>,
}

impl MemoryNetwork {
    /// Yields the connections made to `address`. Once the receiver is dropped, they are refused.
    pub fn listen(&self, address: Address) -> mpsc::Receiver<DuplexStream> {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        self.listeners.lock().insert(address, sender);
        receiver
    }

    pub(super) fn connect(&self, address: &Address) -> io::Result<DuplexStream> {
        let (near, far) = tokio::io::duplex(PIPE_CAPACITY);
        let accepted = self
            .listeners
            .lock()
            .get(address)
            .is_some_and(|listener| listener.try_send(far).is_ok());
        if accepted { Ok(near) } else { Err(io::ErrorKind::ConnectionRefused.into()) }
    }
}
