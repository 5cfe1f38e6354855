//! `report.html` of every command, as text and in a browser; and the tables beside that of a run.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::Folder;

const HOSTILE: &str = "</style></svg><img><script>alert(1)</script><b>R&D</b>\"'";
const COMMANDS: [&str; 4] = ["run", "compare", "size", "sweep"];

fn workload(requests: u32) -> Value {
    json!({"rate": 40, "requests": requests, "input_tokens": {"uniform": {"min": 20, "max": 400}}, "output_tokens": 8})
}

/// Linear timing and no model, with the top-level keys of `changes` in place of its own.
fn scenario(changes: Value) -> String {
    let mut scenario = json!({
        "timing": {"linear": {"step": "5ms", "prefill_token": "0.1ms"}},
        "engine": {"num_gpu_blocks_override": 500, "max_model_len": 1000},
        "workloads": {"main": workload(60)},
    });
    scenario.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    scenario.to_string()
}

/// Something for every part of every page, under names that are long and look like markup.
fn eventful() -> String {
    let long = "unbroken".repeat(40);
    scenario(json!({
        "cluster": {"replicas": 2},
        "workloads": {HOSTILE: {"trace": "trace.csv"}, &long: {"trace": "trace.csv", "start": "100ms"}},
        "slo": {"ttft_p99": "150ms", "ttft_p90": "140ms", "itl_mean": "50ms"},
        "warmup": "200ms",
        "events": [{"at": "1s", "resize": 3, "startup": "100ms"}, {"at": "1h", "resize": 1}],
        "price_per_gpu_hour": 2,
        "variants": {HOSTILE: {"cluster": {"replicas": 4}}, long: {"cluster": {"replicas": 1}}},
        "search": {"engine.max_num_seqs": [2, 64], "cluster.replicas": [1, 2, 4]},
    }))
}

fn page(scenario: &str, command: &str, options: &[&str]) -> String {
    let folder = Folder::with_scenario(scenario);
    let rows = (0..40).map(|row| format!("{},{},8\n", row * 40 + row % 3 * 10, 20 + row * 97 % 380));
    folder.write("trace.csv", format!("timestamp_ms,input_length,output_length\n{}", rows.collect::<String>()));
    let done = folder.call(&[&[command, "scenario.yaml", "--out", "out"], options].concat());
    // The status tells of a missed SLO or a failed cell, and those get a page too.
    assert!(folder.path("out/report.html").exists(), "{command}: {}", done.stderr);
    let page = folder.read("out/report.html");
    for nonsense in ["NaN", "inf%", "inf "] {
        assert!(!page.contains(nonsense), "{command} shows {nonsense}");
    }
    page
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    text.split_once(start).and_then(|(_, rest)| rest.split_once(end)).unwrap_or_else(|| panic!("no {start}")).0
}

fn headline(page: &str) -> &str {
    between(page, "<h1>", "</h1>")
}

#[test]
fn every_page_is_offline_keeps_text_as_text_and_repeats() {
    for command in COMMANDS {
        let shown = page(&eventful(), command, &["--threads", "1"]);
        for markup in ["<img", "<b>", "<script", "<link", "href=", "url(", "@import", "://"] {
            assert!(!shown.contains(markup), "{command} contains {markup}");
        }
        assert_eq!(shown.contains("&#60;b&#62;R&#38;D"), command != "sweep", "{command}");
        assert_eq!(shown.matches("TPOT is the time per output token").count(), 1, "{command}");
        assert!(shown == page(&eventful(), command, &["--threads", "3"]), "{command} differs between runs");
    }
}

#[test]
fn the_verdict_and_the_warnings_come_before_any_figure() {
    let slo = |limit| scenario(json!({"slo": {"ttft_p99": limit}}));
    assert_eq!(headline(&page(&slo("1m"), "run", &[])), "The SLO is met");
    assert_eq!(headline(&page(&slo("1ms"), "run", &[])), "The SLO is missed");
    assert!(headline(&page(&slo("1ms"), "size", &["--max-replicas", "2"])).starts_with("No deployment"));
    assert_eq!(
        headline(&page(&slo("1ms"), "compare", &["--vary", "cluster.replicas=1,2"])),
        "No variant meets the SLO"
    );

    let shedding = page(&slo("1m"), "run", &["--set", "engine.max_model_len=200"]);
    assert!(between(&shedding, "role=\"alert\"", "class=\"tiles\"").contains("requests rejected"));
}

#[test]
fn a_run_marks_its_bounds_warm_up_and_events() {
    let shown = page(&eventful(), "run", &[]);
    for mark in ["ttft_p99 ≤ 150 ms", "itl_mean ≤ 50.0 ms", "class=\"warm-up\"", "resize 3 at 1 s", "By replica"] {
        assert!(shown.contains(mark), "{mark}");
    }
    assert!(!shown.contains("resize 1"), "an event after the run's end is marked");
    assert_eq!(shown.matches("<h2>Workload ").count(), 2);
}

#[test]
fn a_sweep_names_its_cheapest_cell_that_meets_the_slo() {
    let sweep = scenario(json!({"slo": {"ttft_p99": "150ms"}, "search": {"cluster.replicas": [8, 1, 4, 0]}}));
    let shown = page(&sweep, "sweep", &["--set", "workloads.main.rate=80"]);
    assert_eq!(headline(&shown), "The SLO is met in 2 of 4 cells");
    assert!(between(&shown, "</h1>", "role=\"alert\"").contains("cell 3: <code>cluster.replicas=4</code>"));
    assert!(between(&shown, "role=\"alert\"", "class=\"tiles\"").contains("Cell 4 failed"));
}

#[test]
fn next_to_nothing_makes_a_page_without_false_figures() {
    let single = page(&scenario(json!({"workloads": {"main": workload(1)}})), "run", &[]);
    assert_eq!(headline(&single), "1 request served, with no SLO to meet");
    page(&scenario(json!({"timing": {"linear": {}}, "workloads": {"main": workload(1)}})), "run", &[]);

    let engine = json!({"num_gpu_blocks_override": 500, "max_model_len": 10});
    let none = scenario(json!({
        "engine": engine, "slo": {"ttft_p99": "1s"}, "search": {"cluster.replicas": [1, 2]}, "variants": {"same": {}},
    }));
    for command in COMMANDS {
        let shown = page(&none, command, &[]);
        assert!(shown.contains("class=\"verdict bad\"") && !shown.contains(">0 ms<"), "{command}");
    }
}

#[test]
fn a_page_stays_small_however_large_the_run() {
    let workloads: serde_json::Map<_, _> = (0..255).map(|number| (format!("w{number}"), workload(2))).collect();
    let numbers = |count: u32| (1..=count).collect::<Vec<_>>();
    let variants: serde_json::Map<_, _> =
        (2..40).map(|n| (format!("v{n}"), json!({"cluster": {"replicas": n}}))).collect();
    let search = json!({"cluster.replicas": numbers(10), "engine.max_num_seqs": numbers(11)});
    let large = [
        ("run", json!({"cluster": {"replicas": 1000}, "window": "5s", "workloads": {"main": workload(1200)}})),
        ("run", json!({"window": "1ms", "workloads": {"main": workload(200)}})),
        ("run", json!({"workloads": workloads, "window": "1s"})),
        ("compare", json!({"variants": variants, "workloads": {"main": workload(10)}})),
        ("sweep", json!({"search": search, "workloads": {"main": workload(3)}})),
    ];
    for (number, (command, changes)) in large.into_iter().enumerate() {
        let bytes = page(&scenario(changes), command, &[]).len();
        assert!(bytes < 300_000, "case {number} takes {bytes} bytes");
    }
}

#[test]
fn a_long_run_keeps_its_peak_and_shows_its_outage() {
    let rates = json!([{"at": "0s", "rate": 0.05}, {"at": "5h", "rate": 20}, {"at": "301m", "rate": 0.05}]);
    let main = json!({"rate": {"steps": rates}, "arrivals": "constant", "duration": "24h", "input_tokens": 20, "output_tokens": 2});
    let events = json!([{"at": "9h", "fail": 7}, {"at": "12h", "recover": 7}]);
    for window in [json!(null), json!("1m")] {
        let day = json!({"workloads": {"main": main}, "cluster": {"replicas": 64}, "events": events, "window": window});
        let shown = page(&scenario(day), "run", &[]);
        assert!(between(&shown, "<strong>Load", "</figcaption>").contains("peak 20 at 5:00:00"), "{window}");
        assert!(between(&shown, "but down", "</figcaption>").contains("peak 1 at 9:00:00"), "{window}");
        assert!(shown.contains("class=\"down\" d=\"M375 3H500\""), "{window}");
    }
}

#[test]
fn a_sweep_has_a_frontier_for_each_gpu() {
    let sweep = json!({
        "model": "llama-3.1-8b", "gpu": "h100-sxm",
        "workloads": {"main": {"concurrency": 1, "requests": 64, "input_tokens": 200, "output_tokens": 50}},
        "search": {"gpu": ["h100-sxm", "h200-sxm"], "workloads.main.concurrency": [1, 8, 32]},
    });
    let shown = page(&sweep.to_string(), "sweep", &[]);
    let section = between(&shown, "Throughput against speed", "</section>");
    assert!(section.contains("</svg>h100-sxm") && section.contains("</svg>h200-sxm"));
    assert_eq!(section.matches(" per user, ").count(), 2 * 6, "each load trades one for the other");
}

#[test]
fn the_timeline_and_the_grid_account_for_every_request() {
    let folder = Folder::with_scenario(&scenario(json!({"window": "100ms", "cluster": {"replicas": 2}})));
    folder.succeed(&["run", "scenario.yaml", "--out", "out"]);
    let total = |file: &str, prefix: &str, column: &str| -> f64 {
        let table = folder.read(file);
        let column = table.lines().next().unwrap().split(',').position(|name| name == column).unwrap();
        let rows = table.lines().skip(1).filter(|row| row.starts_with(prefix));
        rows.map(|row| row.split(',').nth(column).unwrap().parse::<f64>().unwrap_or(0.0)).sum()
    };
    for rate in ["arrived_per_s", "completed_per_s"] {
        assert_eq!((total("out/timeline.csv", "", rate) * 0.1).round(), 60.0, "{rate}");
    }
    assert!(total("out/timeline.csv", "", "ttft_p99_ms") > total("out/timeline.csv", "", "ttft_p50_ms"));
    let events = |row| total("out/windows.csv", row, "events");
    assert_eq!(events("workload:main,ttft,"), 60.0);
    assert_eq!(events("replica:0,itl,") + events("replica:1,itl,"), 60.0 * 7.0);
}

/// Lays out every frame, and reports on each as JSON.
const MEASURE: &str = r#"<script>
const box = element => element.getBoundingClientRect();
const collide = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom - 3 && b.top < a.bottom - 3;
const within = (a, b) => a.left >= b.left && a.right <= b.right && a.top >= b.top && a.bottom <= b.bottom;
const sticksOut = text => box(text).width > 0 && !within(box(text), box(text.closest('.plot')));
const middle = a => ({x: (a.left + a.right) / 2, y: (a.top + a.bottom) / 2});
const covers = (a, point) => a.left < point.x && point.x < a.right && a.top < point.y && point.y < a.bottom;
const brightness = (element, part) => getComputedStyle(element)[part].match(/\d+/g).slice(0, 3).reduce((sum, own) => sum + own / 3, 0);
const tells = figure => {
  const strip = figure.querySelector('.strips rect');
  strip.scrollIntoView({block: 'center'});
  const {x, y} = middle(box(strip));
  return / at /.test(figure.ownerDocument.elementFromPoint(x, y).querySelector(':scope > title')?.textContent);
};
const measure = frame => {
  const page = frame.contentDocument, all = (selector, root = page) => [...root.querySelectorAll(selector)];
  const width = page.documentElement.clientWidth, plots = all('.plot:not(.scale) > svg');
  const ticks = plot => all('text:not(.label)', plot).map(box);
  return {
    overflow: page.documentElement.scrollWidth - width,
    plots: plots.length,
    small: plots.filter(plot => box(plot).width < 200 || box(plot).height < 120).length,
    blank: plots.filter(plot => !all('path, circle', plot).some(mark => box(mark).width > 5)).length,
    clipped: all('.plot text').filter(sticksOut).length,
    collisions: plots.flatMap(plot => ticks(plot).filter((a, i, rest) => rest.slice(0, i).some(b => collide(a, b)))).length,
    covered: plots.flatMap(plot => all('text.label[dx]', plot).filter(label => all('circle', plot).some(dot => covers(box(label), middle(box(dot)))))).length,
    mute: all('.peak').filter(peak => !/peak .+ at \d/.test(peak.textContent) || !tells(peak.closest('figure'))).length,
    peaks: all('.peak').length,
    outcomes_end: Math.max(0, ...all('th').filter(cell => cell.textContent == 'SLO' || cell.textContent == 'cost per hour').map(cell => box(cell).right)),
    is_dark: brightness(page.body, 'backgroundColor') < 100,
    contrast: Math.min(...all('h1, p, td, figcaption').map(text => Math.abs(brightness(text, 'color') - brightness(page.body, 'backgroundColor')))),
    injected: all('img, b, script').length,
    verdict_bottom: box(page.querySelector('h1')).bottom + frame.contentWindow.scrollY,
    shows_name: page.body.innerText.includes('<b>R&D</b>'),
  };
};
onload = () => {
  const layouts = [...document.querySelectorAll('iframe')].map(measure);
  document.body.innerHTML = `<output>${JSON.stringify(layouts)}</output>`;
};
</script>"#;

#[test]
#[ignore = "needs chromium on PATH"]
fn a_browser_lays_out_every_page_on_a_phone_and_a_desk() {
    const WIDTHS: [u32; 2] = [360, 1280];
    let frames = COMMANDS.map(|command| {
        let mut scenario: Value = serde_json::from_str(&eventful()).unwrap();
        for number in (1..=12).filter(|_| command == "sweep") {
            scenario["search"][format!("workloads.w{number}")] = json!([workload(20)]);
        }
        let quoted = page(&scenario.to_string(), command, &[]).replace('&', "&amp;").replace('"', "&quot;");
        // A frame's own colour scheme is what its page is told that the reader prefers.
        let frame = |(width, scheme)| {
            format!(r#"<iframe width="{width}" height="700" style="color-scheme:{scheme}" srcdoc="{quoted}"></iframe>"#)
        };
        WIDTHS.into_iter().zip(["dark", "light"]).map(frame).collect::<String>()
    });
    let folder = Folder::new();
    folder.write("frames.html", format!("<!doctype html><meta charset=utf-8>{MEASURE}{}", frames.concat()));
    // Chromium refuses to start as root with its sandbox on.
    let is_root = Command::new("id").arg("-u").output().is_ok_and(|id| id.stdout == b"0\n");
    let output = Command::new("chromium")
        .args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync", "--dump-dom"])
        .args(["--disable-background-networking", "--disable-component-update"])
        .args(is_root.then_some("--no-sandbox"))
        .arg(format!("--user-data-dir={}", folder.path("profile").display()))
        .arg(folder.path("frames.html"))
        .output()
        .expect("chromium is on PATH");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let dom = String::from_utf8(output.stdout).unwrap();
    let layouts: Vec<Value> = serde_json::from_str(between(&dom, "<body><output>", "</output>")).unwrap();
    assert_eq!(layouts.len(), COMMANDS.len() * WIDTHS.len());
    for (layout, (command, width)) in
        layouts.iter().zip(COMMANDS.iter().flat_map(|name| WIDTHS.map(|width| (*name, width))))
    {
        let context = format!("{command} at {width} px: {layout}");
        for fault in ["overflow", "small", "blank", "clipped", "collisions", "injected", "covered", "mute"] {
            assert_eq!(layout[fault], 0, "{fault} in {context}");
        }
        assert!(layout["plots"].as_u64() >= Some(5) && layout["verdict_bottom"].as_f64() < Some(500.0), "{context}");
        assert_eq!((layout["is_dark"] == true, layout["peaks"] == 0), (width == 360, command == "sweep"), "{context}");
        assert!(layout["contrast"].as_f64() > Some(100.0), "{context}");
        assert!(width == 360 || layout["outcomes_end"].as_f64() <= Some(width.into()), "{context}");
        assert_eq!(layout["shows_name"], command != "sweep", "{context}");
    }
}
