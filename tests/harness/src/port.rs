//! Ports that no concurrent test can be given.
//!
//! Binding port 0 and closing it would race with other tests, and with outgoing connections while a
//! server restarts. So each process locks whole blocks of ports below the kernel's ephemeral range.

use std::{
    env,
    fs::{self, File},
    net::{Ipv4Addr, TcpListener},
    ops::Range,
    sync::Mutex,
};

use anyhow::{Context, Result};

const PORTS: Range<u16> = 20_000..32_000;
const BLOCK: u16 = 40;

struct Reserved {
    /// Held until the process ends, when the kernel releases them.
    locks: Vec<File>,
    unused: Range<u16>,
}

static RESERVED: Mutex<Reserved> = Mutex::new(Reserved { locks: Vec::new(), unused: 0..0 });

/// A free loopback port, which stays reserved for this process until it ends.
pub fn free_port() -> Result<u16> {
    let mut reserved = RESERVED.lock().expect("nothing panics while choosing a port");
    loop {
        let is_free = |port: &u16| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok();
        if let Some(port) = reserved.unused.find(is_free) {
            return Ok(port);
        }
        let (lock, block) = lock_block()?;
        reserved.locks.push(lock);
        reserved.unused = block;
    }
}

fn lock_block() -> Result<(File, Range<u16>)> {
    let user = rustix::process::getuid().as_raw();
    let folder = env::temp_dir().join(format!("muster-test-ports-{user}"));
    fs::create_dir_all(&folder)?;
    // A random order keeps a process off the ports that the last one has only just let go.
    let mut starts: Vec<u16> = PORTS.step_by(BLOCK.into()).collect();
    fastrand::shuffle(&mut starts);
    starts
        .into_iter()
        .find_map(|start| {
            let file = File::create(folder.join(start.to_string())).ok()?;
            file.try_lock().ok()?;
            Some((file, start..start + BLOCK))
        })
        .with_context(|| format!("no block of ports can be locked in {}", folder.display()))
}
