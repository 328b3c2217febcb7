//! Several gateways that count their rate limits in one real Redis.

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use muster_harness::{Launch, Server, Signal, eventually, stores::Redis};
use reqwest::{Response, StatusCode};
use tempfile::TempDir;

/// How many requests each key may make. A bucket takes hours to win one back, so the counts are exact.
const LIMIT: usize = 4;
const ROUTES: &str = "
spring.cloud.gateway.redis-rate-limiter.remaining-header: X-Left
spring.cloud.gateway.routes:
  - { id: ready, uri: no://op, predicates: [Path=/ready], filters: [SetStatus=200] }
  - id: shop
    uri: no://op
    predicates: [Path=/shop]
    filters:
      - name: RequestRateLimiter
        args:
          key-resolver: header:X-Key
          redis-rate-limiter: { replenishRate: 1, burstCapacity: 40000, requestedTokens: 10000 }
      - SetStatus=200
";

struct Gateways {
    all: Vec<Server>,
    keys_used: usize,
    _folder: TempDir,
}

impl Gateways {
    async fn start(count: usize, redis_keys: &str) -> Result<Self> {
        let folder = TempDir::new()?;
        let file = folder.path().join("application.yml");
        std::fs::write(&file, format!("{ROUTES}eureka.client.enabled: false\n{redis_keys}"))?;
        let start = async |_| {
            let launch = Launch::muster("muster-gateway")?.arg("--spring-config").arg(&file);
            launch.ready_path("/ready").start().await
        };
        Ok(Self { all: try_join_all((0..count).map(start)).await?, keys_used: 0, _folder: folder })
    }

    async fn ask(&self, gateway: usize, key: &str) -> Result<Response> {
        Ok(self.all[gateway].get("/shop").header("x-key", key).send().await?)
    }

    /// How many pass, of more requests than the limit to each gateway, all at once and with a new key.
    async fn admitted(&mut self) -> Result<usize> {
        self.keys_used += 1;
        let key = format!("key-{}", self.keys_used);
        let requests =
            (0..self.all.len() * (LIMIT + 2)).map(|n| self.ask(n % self.all.len(), &key));
        let statuses = Vec::from_iter(try_join_all(requests).await?.iter().map(Response::status));
        ensure!(statuses.iter().all(|it| [200, 429].contains(&it.as_u16())), "{statuses:?}");
        Ok(statuses.iter().filter(|status| status.is_success()).count())
    }

    async fn share_one_limit(&mut self) -> Result<()> {
        eventually("the gateways to share a limit", async || {
            let admitted = self.admitted().await?;
            ensure!(admitted == LIMIT, "{admitted} passed");
            Ok(())
        })
        .await
    }
}

#[tokio::test]
async fn three_gateways_share_a_limit_and_count_alone_while_redis_is_hung_or_stopped() -> Result<()>
{
    let mut redis = Redis::start(&["requirepass p@ss/word"]).await?;
    let port = redis.addr.port();
    let keys = format!(
        "spring.data.redis: {{host: 127.0.0.1, port: {port}, password: p@ss/word, database: 3}}"
    );
    let mut gateways = Gateways::start(3, &keys).await?;
    gateways.share_one_limit().await?;

    redis.process.signal(Signal::STOP)?;
    assert_eq!(gateways.admitted().await?, 3 * LIMIT);
    redis.process.signal(Signal::CONT)?;
    gateways.share_one_limit().await?;

    redis.process.kill()?;
    assert_eq!(gateways.admitted().await?, 3 * LIMIT);
    // Nor does a gateway need Redis to start.
    gateways.all[0].restart().await?;
    assert_eq!(gateways.admitted().await?, 3 * LIMIT);
    redis.process.respawn()?;
    gateways.share_one_limit().await?;

    for gateway in &gateways.all {
        gateway.logged("counting rate limits in this process until Redis is back").await?;
        gateway.logged("counting rate limits in Redis again").await?;
        assert!(!gateway.log().contains("p@ss") && !gateway.log().contains("spring.data.redis"));
    }
    Ok(())
}

#[tokio::test]
async fn buckets_are_kept_under_springs_keys_and_expire() -> Result<()> {
    let redis = Redis::start(&[]).await?;
    let keys = format!("spring.redis: {{url: '{}', timeout: 60s}}", redis.url());
    let gateways = Gateways::start(1, &keys).await?;
    // As a Spring gateway leaves it. Its time is in the future, so that nothing is added meanwhile.
    let key = eventually("the gateway to use a bucket that Spring filled", async || {
        let key = format!("ann-{}", fastrand::u64(..));
        let bucket = format!("request_rate_limiter.{{shop.{key}}}");
        redis.cli(&format!("MSET {bucket}.tokens 15000 {bucket}.timestamp 9999999999"))?;
        let response = gateways.ask(0, &key).await?;
        ensure!(response.status() == StatusCode::OK && response.headers()["x-left"] == "5000");
        ensure!(redis.cli(&format!("TTL {bucket}.tokens"))?.parse::<i64>()? > 39_000);
        let refused = gateways.ask(0, &key).await?;
        ensure!(refused.status() == StatusCode::TOO_MANY_REQUESTS);
        let wait: u32 = refused.headers()["retry-after"].to_str()?.parse()?;
        ensure!((4000..=5000).contains(&wait), "Retry-After is {wait}");
        Ok(key)
    })
    .await?;

    gateways.ask(0, &key.repeat(100)).await?;
    assert!(redis.cli("KEYS *")?.lines().all(|key| key.len() < 200));
    Ok(())
}
