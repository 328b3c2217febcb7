//! Files that are read while a program is still writing them.
#![cfg(target_os = "linux")]

use std::{
    fs::{self, File},
    io::Write,
    time::Duration,
};

use anyhow::Result;
use muster_harness::GitRepo;
use serde_json::json;
use tokio::time::sleep;

use crate::support::{Config, folder, text};

const VIEW: &str = "/shop-default.properties";

#[tokio::test]
async fn the_last_closed_version_is_served_until_the_writer_closes_the_next() -> Result<()> {
    for kind in ["folder", "git"] {
        let repo = GitRepo::with_files([("shop.yml", "a: 0\nb: 0")])?;
        repo.write("shop.yml", "a: 1\nb: 1")?;
        let mut settings = json!({ "poll_interval": "1h" });
        settings[kind] = json!({ (if kind == "git" { "uri" } else { "path" }): repo.path() });
        let config = Config::start(settings).await?;
        let (mut watch, _) = config.watch("shop").await?;

        let mut file = File::create(repo.path().join("shop.yml"))?;
        for part in ["", "a: 2\n"] {
            file.write_all(part.as_bytes())?;
            sleep(Duration::from_millis(300)).await;
            assert_eq!(config.get(VIEW).await?.1, "a: 1\nb: 1", "{kind}");
            assert_eq!(config.get("/shop/default/main/shop.yml").await?.1, "a: 1\nb: 1");
        }
        file.write_all(b"b: 2")?;
        // The close is the only sign that is left for the watcher.
        sleep(Duration::from_millis(300)).await;
        drop(file);
        let saved = watch.environment().await?;
        assert_eq!((text(&saved, "a"), text(&saved, "b")), ("2", "2"));
        assert_eq!(config.get(VIEW).await?.1, "a: 2\nb: 2");
    }
    Ok(())
}

#[tokio::test]
async fn a_file_that_is_rewritten_again_and_again_never_loses_a_key() -> Result<()> {
    let whole: String = (0..2000).map(|key| format!("key{key}: some value\n")).collect();
    let local = folder([("shop.yml", &whole)])?;
    let config = Config::start(json!({ "folder": { "path": local.path() } })).await?;
    assert_eq!(config.get(VIEW).await?.1.lines().count(), 2000);
    let path = local.path().join("shop.yml");
    let writer = std::thread::spawn(move || {
        for _ in 0..60 {
            let mut file = File::create(&path)?;
            for part in whole.as_bytes().chunks(8192) {
                file.write_all(part)?;
                std::thread::sleep(Duration::from_millis(2));
            }
            drop(file);
            std::thread::sleep(Duration::from_millis(15));
        }
        std::io::Result::Ok(())
    });
    while !writer.is_finished() {
        let (status, view) = config.get(VIEW).await?;
        assert_eq!((status, view.lines().count()), (200, 2000));
    }
    Ok(writer.join().expect("it does not panic")?)
}

#[tokio::test]
async fn with_no_closed_version_to_serve_the_read_fails_for_now() -> Result<()> {
    let local = folder([("application.yml", "a: shared")])?;
    let config = Config::start(json!({ "folder": { "path": local.path() } })).await?;
    let mut file = File::create(local.path().join("shop.yml"))?;
    let (status, body) = config.get(VIEW).await?;
    assert!(status == 503 && body.contains("shop.yml: it is still being written"), "{body}");
    file.write_all(b"a: own")?;
    drop(file);
    assert_eq!(config.get(VIEW).await?.1, "a: own");

    fs::remove_file(local.path().join("shop.yml"))?;
    assert_eq!(config.get(VIEW).await?.1, "a: shared");
    Ok(())
}
