//! No background task dies unnoticed.

use anyhow::Result;
use muster_harness::Launch;
use muster_sdk::{Muster, task};
use tokio::net::TcpListener;

#[tokio::test]
async fn an_application_whose_background_task_panics_leaves_the_registry_and_fails() -> Result<()> {
    let registry = Launch::muster("muster-registry")?.start().await?;
    let muster = Muster::builder("orders").registry(registry.url()).without_config_server();
    let muster = muster.connect().await?;
    let server = muster.server(TcpListener::bind("127.0.0.1:0").await?);
    let break_a_task = async {
        registry.logged("instance registered").await?;
        drop(task::spawn("keeps time", async { panic!("the spring broke") }));
        registry.logged("instance cancelled").await.map(drop)
    };
    let (served, broken) = tokio::join!(server.run(std::future::pending::<()>()), break_a_task);
    let error = served.unwrap_err().to_string();
    assert_eq!(error, "the background task that keeps time panicked: the spring broke");
    broken
}
