//! Property files, as the config server loads them.

use anyhow::Result;

use crate::{
    KIB, MIB,
    config::{Config, config, list, read, save},
    requests::padded,
    trial::Sides,
};

/// For limits in MiB that also count keys, or a charge for each look-up.
const fn around(mib: usize) -> Sides {
    Sides { within: mib * MIB - 64 * KIB, past: mib * MIB }
}

/// These two count the text that leads there as well.
const NODES: Sides = Sides { within: 1_850_000, past: 2_000_001 };
const SEARCHES: Sides = Sides { within: 950_000, past: 1_020_000 };

limits! {
    file: config(), 16 * MIB, "16 MiB" => async |config, bytes| {
        load(config, "shop.properties", &padded("a=b\n#", bytes)).await
    };
    documents: config(), 10_000, "10000" => async |config, count| {
        load(config, "shop.yml", &"---\na: b\n".repeat(count)).await
    };
    properties: config(), 500_000, "500000" => async |config, count| {
        let thousand = format!("a: &a [{}]\n", "x,".repeat(1000));
        let rest = format!("b: [{}{}]", "*a,".repeat(count / 1000 - 1), "x,".repeat(count % 1000));
        load(config, "shop.yml", &(thousand + &rest)).await
    };
    expanded_bytes: config(), around(64), "67108864" => async |config, bytes| {
        let text = format!("a: &a {}\nb: [{}]", "x".repeat(bytes / 512), "*a,".repeat(511));
        load(config, "shop.yml", &text).await
    };
    yaml_depth: config(), 50, "50" => async |config, levels| {
        load(config, "shop.yml", &format!("{}x{}", "{a: ".repeat(levels), "}".repeat(levels))).await
    };
    yaml_nodes: config(), NODES, "2000000" => async |config, nodes| {
        let keys: String = (0..1000).map(|key| format!("k{key}: x,")).collect();
        let text = format!("a: &a {{{keys}}}\nb: {{{}}}", "<<: *a,".repeat(nodes / 1000));
        load(config, "shop.yml", &text).await
    };
    files_searched: config(), SEARCHES, "1000000" => async |config, files| {
        // A folder is searched three times for eight names, and its place in the list counts for about four more.
        let imports: String = (0..files / 28).map(|at| format!("optional:{at}/,")).collect();
        load(config, "shop.properties", &format!("spring.config.import={imports}")).await
    };
    included_profiles: config(), 256, "256" => async |config, count| {
        load(config, "shop.yml", &format!("spring.profiles.include: {}", list(count))).await
    };
    profile_expression_depth: config(), 32, "32" => async |config, depth| {
        let expression = format!("{}dev{}", "(".repeat(depth), ")".repeat(depth));
        load(config, "shop.yml", &format!("spring.config.activate.on-profile: {expression}")).await
    };
    imports_within_imports: config(), 64, "64" => async |config, depth| {
        for level in 1..depth {
            save(config, &format!("i{level}.yml"), &format!("spring.config.import: i{}.yml", level + 1))?;
        }
        save(config, &format!("i{depth}.yml"), "a: b")?;
        load(config, "shop.yml", "spring.config.import: i1.yml").await
    };
    placeholder_depth: config(), 128, "128 deep" => async |config, depth| {
        let chain: String = (0..depth).map(|level| format!("p{level}=${{p{}}}\n", level + 1)).collect();
        resolve(config, &format!("{chain}p{depth}=end")).await
    };
    placeholder_bytes: config(), around(32), "32 MiB" => async |config, bytes| {
        resolve(config, &format!("a={}\nb={}", "x".repeat(bytes / 512), "${a}".repeat(512))).await
    };
}

async fn load(config: &Config, name: &str, text: &str) -> Result<()> {
    save(config, name, text)?;
    read(config, "/shop/n0").await
}

async fn resolve(config: &Config, properties: &str) -> Result<()> {
    save(config, "shop.properties", properties)?;
    read(config, "/shop-default.properties").await
}
