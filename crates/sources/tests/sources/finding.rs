//! Paths, globs and stamps.

use tidegate_sources::{Error, Found, find};

use crate::folder;

#[test]
fn globs_match_data_and_pass_over_clutter() {
    let names =
        ["d/b.csv", "d/A.CSV", "d/.h.csv", "d/~$a.csv", "d/c.csv.part", "d/_SUCCESS", "d/x/y/e.csv", "d/r[1].txt"];
    let folder = folder(&names.map(|name| (name, &b""[..])));
    let found =
        |pattern: &str| find(folder.path(), pattern).unwrap().into_iter().map(|found| found.name).collect::<Vec<_>>();
    assert_eq!(found("./d/*"), ["d/A.CSV", "d/b.csv", "d/r[1].txt"]);
    assert_eq!(found("d/**/*.csv"), ["d/A.CSV", "d/b.csv", "d/x/y/e.csv"]);
    assert_eq!(found("d/[a-c].cs?"), ["d/b.csv"]);
    assert_eq!(found("d/[!b].csv"), ["d/A.CSV"]);
    assert_eq!(found("d/*.part"), ["d/c.csv.part"]);
    assert_eq!(found("d/r[1].txt"), ["d/r[1].txt"]);
    assert_eq!(found(&format!("{}/d/b.*", folder.path().display())), ["d/b.csv"]);
    assert!(found("none/*.csv").is_empty() && found("d/b.csv/x").is_empty());
    for wrong in ["d/{a,b}.csv", "d/[a.csv", "{a}/{a}.csv"] {
        assert!(matches!(find(folder.path(), wrong), Err(Error::Setting(_))), "{wrong}");
    }
}

#[test]
fn content_is_bytes_and_captures() {
    let folder = folder(&[("shop=a/1.csv", b"x"), ("shop=b/1.csv", b"x")]);
    let both = |pattern| <[Found; 2]>::try_from(find(folder.path(), pattern).unwrap()).unwrap();
    let [a, b] = both("shop={shop}/*.csv");
    assert_eq!(b.captures, [("shop".to_owned(), "b".to_owned())]);
    assert_ne!(a.content().unwrap(), b.content().unwrap());
    let [a, b] = both("*/*.csv");
    assert_eq!(a.content().unwrap(), b.content().unwrap());
    assert_ne!(a.stamp, b.stamp);
}
