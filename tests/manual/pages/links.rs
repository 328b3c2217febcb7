use anyhow::{Result, ensure};
use muster_manual::{Page, pages};

use crate::root;

fn follow(page: &Page, link: &str) -> Result<()> {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
    ensure!(target.exists(), "there is no such file");
    let has_anchor = anchor.is_empty() || Page::read(target)?.anchors.iter().any(|it| it == anchor);
    ensure!(has_anchor, "there is no such heading");
    Ok(())
}

#[test]
fn every_link_leads_to_a_file_and_heading() -> Result<()> {
    let mut broken = Vec::new();
    for page in pages(&root())?.into_iter().chain([Page::read(root().join("CHANGELOG.md"))?]) {
        for link in page.links.iter().filter(|link| !link.contains("://")) {
            broken.extend(
                follow(&page, link).err().map(|why| format!("{}: {link}: {why}", page.name)),
            );
        }
    }
    ensure!(broken.is_empty(), "{}", broken.join("\n"));
    Ok(())
}

#[test]
fn the_index_lists_every_page() -> Result<()> {
    let (pages, index) = (pages(&root())?, Page::read(root().join("docs/README.md"))?);
    let files =
        pages.iter().filter(|page| page.name != "README").map(|it| format!("{}.md", it.name));
    let missing: Vec<_> = files.filter(|file| !index.links.contains(file)).collect();
    ensure!(missing.is_empty(), "the index does not link to {missing:?}");
    Ok(())
}

#[test]
fn moving_from_spring_links_to_every_table_of_differences() -> Result<()> {
    let index = Page::read(root().join("docs/from-spring-cloud.md"))?;
    let mut missing = Vec::new();
    for page in pages(&root())?.iter().filter(|page| page.name != index.name) {
        let tables = page.anchors.iter().filter(|anchor| anchor.starts_with("differences"));
        let links = tables.map(|anchor| format!("{}.md#{anchor}", page.name));
        missing.extend(links.filter(|link| !index.links.contains(link)));
    }
    ensure!(missing.is_empty(), "it does not link to {missing:?}");
    Ok(())
}
