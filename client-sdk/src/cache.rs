//! Keeps what the servers last sent on disk, so that an application can start while none of them answers.

use std::{
    fs::{DirBuilder, File},
    io::{self, ErrorKind, Read, Write},
    path::{Path, PathBuf},
};

use muster_net::Servers;
use prost::Message;
use tokio::task::spawn_blocking;

/// Opens the file, and holds the version of its format. A [`Stored`] follows.
const HEADER: &[u8] = b"muster cache 1\n";

#[derive(Message)]
struct Stored {
    /// Where the content came from, so that an application pointed at other servers does not start from it.
    #[prost(string, repeated, tag = "1")]
    servers: Vec<String>,
    /// Last, so that a file that was cut short has none.
    #[prost(bytes = "vec", optional, tag = "2")]
    content: Option<Vec<u8>>,
}

/// One message in one file, which only its owner can read. Failures are logged and go no further: an application works
/// without its cache.
#[derive(Clone, Debug)]
pub(crate) struct CacheFile {
    folder: PathBuf,
    path: PathBuf,
    servers: Vec<String>,
}

impl CacheFile {
    /// The file in `folder` for what `servers` say about `key`, whose parts may hold any text.
    pub(crate) fn new(folder: &Path, key: &[&str], servers: &Servers) -> Self {
        let escaped = key
            .iter()
            .map(|part| form_urlencoded::byte_serialize(part.as_bytes()).collect::<String>());
        let path = folder.join(format!("{}.cache", escaped.collect::<Vec<_>>().join("@")));
        let servers = servers.links().iter().map(|link| link.url().address().to_string()).collect();
        Self { folder: folder.to_owned(), path, servers }
    }

    pub(crate) async fn read<M: Message + Default + 'static>(self) -> Option<M> {
        let reading = spawn_blocking(move || {
            let read = self.load().inspect_err(|error| {
                if error.kind() != ErrorKind::NotFound {
                    tracing::warn!(path = %self.path.display(), %error, "cannot use the cache");
                }
            });
            read.ok()
        });
        reading.await.ok()?
    }

    pub(crate) async fn write(self, content: impl Message + 'static) {
        _ = spawn_blocking(move || self.write_blocking(&content)).await;
    }

    pub(crate) fn write_blocking(&self, content: &impl Message) {
        if let Err(error) = self.store(content.encode_to_vec()) {
            tracing::warn!(path = %self.path.display(), %error, "cannot write the cache");
        }
    }

    fn load<M: Message + Default>(&self) -> io::Result<M> {
        let mut file = File::open(&self.path)?;
        #[cfg(unix)]
        if std::os::unix::fs::MetadataExt::mode(&file.metadata()?) & 0o022 != 0 {
            return Err(io::Error::other("users other than its owner can write to it"));
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let body = bytes
            .strip_prefix(HEADER)
            .ok_or_else(|| io::Error::other("its format is not one that this version reads"))?;
        let damaged = || io::Error::other("it is damaged");
        let Ok(Stored { servers, content: Some(content) }) = Stored::decode(body) else {
            return Err(damaged());
        };
        if !servers.iter().any(|server| self.servers.contains(server)) {
            return Err(io::Error::other("it came from other servers"));
        }
        M::decode(&content[..]).map_err(|_| damaged())
    }

    fn store(&self, content: Vec<u8>) -> io::Result<()> {
        let mut folders = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut folders, 0o700);
        folders.recursive(true).create(&self.folder)?;
        // A temporary file is created for its owner alone.
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(HEADER)?;
        file.write_all(
            &Stored { servers: self.servers.clone(), content: Some(content) }.encode_to_vec(),
        )?;
        file.as_file().sync_all()?;
        file.persist(&self.path)?;
        Ok(())
    }
}
