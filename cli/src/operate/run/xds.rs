//! Tells the program's gRPC clients where the registry's xDS server is.

use std::{fs::Permissions, io::Write, os::unix::fs::PermissionsExt};

use tempfile::NamedTempFile;

use crate::operate::{failure::Failure, input, remote::RegistryFlags, xds_bootstrap::bootstrap};

const FILE: &str = "GRPC_XDS_BOOTSTRAP";
/// Holds what the file would, for a container that has no folder to write in.
const CONTENT: &str = "GRPC_XDS_BOOTSTRAP_CONFIG";

pub(super) struct Bootstrap {
    name: String,
    value: String,
    _file: Option<NamedTempFile>,
}

impl Bootstrap {
    /// `None` if the program inherits a bootstrap of its own.
    pub(super) fn write(
        registry: &RegistryFlags,
        service: &str,
        zone: &str,
    ) -> Result<Option<Self>, Failure> {
        if input::variable(FILE).or_else(|| input::variable(CONTENT)).is_some() {
            return Ok(None);
        }
        let content = bootstrap(registry, service, zone)?.to_string();
        // It has no secret, and the program may switch to another user before it reads it.
        let file = tempfile::Builder::new()
            .prefix("muster-xds-")
            .permissions(Permissions::from_mode(0o644))
            .tempfile();
        Ok(Some(
            match file.and_then(|mut file| file.write_all(content.as_bytes()).map(|()| file)) {
                Ok(file) => Self {
                    name: FILE.into(),
                    value: file.path().display().to_string(),
                    _file: Some(file),
                },
                Err(_) => Self { name: CONTENT.into(), value: content, _file: None },
            },
        ))
    }

    pub(super) fn variable(&self) -> (&String, &String) {
        (&self.name, &self.value)
    }
}
