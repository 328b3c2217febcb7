//! What takes minutes.

use anyhow::{Result, ensure};
use muster_tests::Shops;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn fifty_harmless_commits_under_traffic_with_errors_all_go_through() -> Result<()> {
    let shared = "muster.rollout: { steps: [1, 25%, 100%], wait: 3s }\nshop.failing: 0.01";
    let shops = Shops::start(shared, 2, 20).await?;
    let (_aggregator, traffic, failures) = shops.load().await?;
    let mut judged = 0;
    for number in 0..50 {
        shops.commit(&format!("hello-{number}"), "")?;
        let (status, printed) = shops.muster("config rollout shop --wait").await?;
        ensure!(
            status == 0 && printed.contains("it passed every step"),
            "commit {number}:\n{printed}"
        );
        judged += usize::from(!printed.contains("in step 2"));
    }
    shops.greeting("hello-49", 20).await?;
    let (calls, failed) = (traffic.finish().await?, failures.lock().values().sum::<usize>());
    println!(
        "{failed} of {calls} calls failed, and {judged} commits had enough calls to be judged by"
    );
    ensure!(failed > 0 && judged > 0, "the traffic did not put the test to work");
    Ok(())
}
