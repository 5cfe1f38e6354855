//! Digests the sources, and turns the catalog's files into JSON. To parse them as YAML at every start would
//! take longer than a small run does.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

use serde_json::Value;

fn main() -> Result<(), Box<dyn Error>> {
    servesim_sources::digest(&["src", "data"])?;
    for name in ["gpus", "kernels", "timing", "families", "models"] {
        let budget = serde_saphyr::budget! { enforce_alias_anchor_ratio: false };
        let text = fs::read_to_string(format!("data/{name}.yaml"))?;
        let mut entries: Value = serde_saphyr::from_str_with_options(&text, serde_saphyr::options! { budget: budget })
            .map_err(|fault| format!("data/{name}.yaml: {fault}"))?;
        // A formula is text, even where it looks like a number or a flag.
        let families = entries.get_mut("families").and_then(Value::as_array_mut).into_iter().flatten();
        let sizes = families.filter_map(|family| family.get_mut("sizes")?.as_object_mut());
        for formula in sizes.flat_map(|sizes| sizes.values_mut()).filter(|formula| !formula.is_string()) {
            *formula = formula.to_string().into();
        }
        fs::write(Path::new(&env::var("OUT_DIR")?).join(format!("{name}.json")), entries.to_string())?;
    }
    Ok(())
}
