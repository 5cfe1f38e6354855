//! Checks each pool's autoscaler, and fills in its defaults. What Kubernetes' API would refuse is refused here.

use std::sync::Arc;

use servesim_actors::fleet::{AutoscaleConfig, Controller, Factory, Gauge, Keda, KubernetesConfig, Target};
use servesim_actors::policy::scaling::hpa::{self, Behavior, RateLimit, ScalingRules, Select, Step};
use servesim_actors::policy::scaling::{KvUse, QueueDepth, Scaling};
use servesim_actors::protocol::PoolId;
use servesim_sim::{Error, Result, Span};

use super::Scenario;
use super::check::{require, unused, within};
use super::cluster::MOST_REPLICAS;
use super::pool::{PREFILL, SERVE};
use crate::spec::{
    AutoscaleKeys, AutoscaleSpec, BehaviorSpec, HpaSpec, KedaSpec, MetricName, MetricNames, PolicyKind, PolicySpec,
    Quantity, RulesSpec, STARTUP, SelectPolicy, Spec,
};

const INTERVAL: Span = Span::from_millis(15_000);
/// KEDA's defaults.
const POLLING_S: u32 = 30;
const COOLDOWN_S: u32 = 300;
const LONGEST_INTERVAL_S: u32 = 86_400;
/// The most metrics, triggers, or policies for one direction.
const LONGEST_LIST: usize = 32;

/// What one pool's autoscaler is resolved from.
struct Section<'a> {
    pool: PoolId,
    key: &'static str,
    spec: &'a AutoscaleSpec,
    /// The number of replicas at the start, and the key that sets it.
    replicas: (u32, &'static str),
}

fn sections(spec: &Spec) -> impl Iterator<Item = Section<'_>> {
    let cluster = &spec.cluster;
    let pools = [
        (SERVE, "cluster.autoscale", (cluster.replicas, "cluster.replicas"), cluster.autoscale.as_ref()),
        (
            PREFILL,
            "cluster.prefill.autoscale",
            (cluster.prefill_replicas.unwrap_or(0), "cluster.prefill_replicas"),
            cluster.prefill_autoscale(),
        ),
    ];
    pools.into_iter().filter_map(|(pool, key, replicas, spec)| Some(Section { pool, key, spec: spec?, replicas }))
}

pub fn resolve(spec: &Spec) -> Result<Vec<AutoscaleConfig>> {
    sections(spec).map(|section| section.resolve()).collect()
}

impl Scenario {
    /// At most one for each pool.
    pub fn autoscalers(&self) -> &[AutoscaleConfig] {
        &self.control.autoscalers
    }

    /// The KEDA settings that are given but have no effect. They are no error, because KEDA accepts them and most
    /// ScaledObjects have them.
    pub fn idle_keda_settings(&self) -> Vec<String> {
        let idle = |section: Section| {
            let Some(keda) = section.spec.keda.as_ref().filter(|keda| keda.min_replica_count > Some(0)) else {
                return Vec::new();
            };
            let activates = keda.triggers.iter().position(|trigger| trigger.activation_threshold.0 > 0.0);
            let given = [
                keda.polling_interval.filter(|seconds| *seconds != POLLING_S).map(|_| "pollingInterval".to_owned()),
                keda.cooldown_period.filter(|seconds| *seconds != COOLDOWN_S).map(|_| "cooldownPeriod".to_owned()),
                activates.map(|position| format!("triggers.{position}.activationThreshold")),
            ];
            given.into_iter().flatten().map(|name| section.at(&format!("keda.{name}"))).collect()
        };
        sections(&self.spec).flat_map(idle).collect()
    }

    pub fn autoscaler(&self, pool: PoolId) -> Option<(&AutoscaleConfig, AutoscaleKeys)> {
        let section = sections(&self.spec).find(|section| section.pool == pool)?;
        Some((self.autoscalers().iter().find(|own| own.pool == pool)?, section.spec.keys(section.key)))
    }
}

impl Section<'_> {
    fn resolve(&self) -> Result<AutoscaleConfig> {
        let spec = self.spec;
        let kinds = [spec.hpa.is_some(), spec.keda.is_some(), spec.queue_depth.is_some(), spec.kv_use.is_some()];
        if kinds.into_iter().filter(|is_given| *is_given).count() != 1 {
            let error = Error::new("an autoscaler needs exactly one target").key(self.key);
            return Err(error.remedy(
                "give one of `hpa`, `keda`, `queue_depth` and `kv_use`; in a variant, set the others to null",
            ));
        }
        let of_our_own = [
            ("min_replicas", spec.min_replicas.is_some()),
            ("max_replicas", spec.max_replicas.is_some()),
            ("interval", spec.interval.is_some()),
            ("cooldown", spec.cooldown.is_some()),
            ("startup", spec.startup.is_some()),
        ];
        if spec.hpa.is_some() || spec.keda.is_some() {
            unused(&self.at(""), &of_our_own, "next to `hpa` or `keda`, which have their own settings")?;
        }
        let config = match (&spec.hpa, &spec.keda) {
            (Some(hpa), _) => self.hpa(hpa)?,
            (_, Some(keda)) => self.keda(keda)?,
            _ => self.tracking()?,
        };
        let keys = spec.keys(self.key);
        within(&keys.min_replicas, config.min_replicas, u32::from(spec.keda.is_none())..=MOST_REPLICAS)?;
        within(&keys.max_replicas, config.max_replicas, config.min_replicas.max(1)..=MOST_REPLICAS)?;
        check_interval(&keys.interval, config.interval)?;
        // Kubernetes moves a size that is outside its bounds at the first sync.
        let ((replicas, key), AutoscaleConfig { min_replicas, max_replicas, .. }) = (self.replicas, &config);
        let is_ours = matches!(config.controller, Controller::Tracking(_));
        let problem =
            format!("the fleet starts outside the autoscaler's range of {min_replicas} to {max_replicas} replicas");
        require(
            !is_ours || (*min_replicas..=*max_replicas).contains(&replicas),
            key,
            problem,
            "start with a number of replicas in that range",
        )?;
        Ok(config)
    }

    fn at(&self, name: &str) -> String {
        format!("{}.{name}", self.key)
    }

    fn tracking(&self) -> Result<AutoscaleConfig> {
        let spec = self.spec;
        let policy: Factory<dyn Scaling> = match spec.queue_depth {
            Some(depth) => {
                within(&self.at("queue_depth"), depth, 0.01..=1e9)?;
                Arc::new(move |_| Box::new(QueueDepth(depth)))
            }
            None => {
                let share = within(&self.at("kv_use"), spec.kv_use.expect("there is a target"), 0.001..=1.0)?;
                Arc::new(move |_| Box::new(KvUse(share)))
            }
        };
        let missing =
            || Error::new("`max_replicas` is missing").key(self.key).remedy("add it, as in `max_replicas: 12`");
        Ok(AutoscaleConfig {
            pool: self.pool,
            controller: Controller::Tracking(policy),
            min_replicas: spec.min_replicas.unwrap_or(1),
            max_replicas: spec.max_replicas.ok_or_else(missing)?,
            interval: spec.interval.unwrap_or(INTERVAL),
            cooldown: spec.cooldown.unwrap_or(Span::SECOND * 300),
            startup: spec.startup.unwrap_or(STARTUP),
        })
    }

    fn hpa(&self, spec: &HpaSpec) -> Result<AutoscaleConfig> {
        let targets = each(&self.at("hpa.metrics"), &spec.metrics, |key, own| {
            let (key_of_names, names) = (format!("{key}.metric"), &own.metric);
            let problem = "an HPA needs a metric of each pod, and `gateway_queue` is a metric of the gateway";
            require(
                !names.0.contains(&MetricName::GatewayQueue),
                &key_of_names,
                problem,
                "remove `gateway_queue`, or use `keda`",
            )?;
            let each = thousandths(&format!("{key}.averageValue"), own.average_value, 0.001)?;
            Ok(Target { gauges: gauges(&key_of_names, names)?, each, activation: 0 })
        })?;
        let clocks = [spec.sync_period, spec.scrape_interval, spec.startup];
        self.kubernetes(spec.min_replicas.unwrap_or(1), targets, spec.behavior.as_ref(), clocks, None)
    }

    fn keda(&self, spec: &KedaSpec) -> Result<AutoscaleConfig> {
        let targets = each(&self.at("keda.triggers"), &spec.triggers, |key, own| {
            Ok(Target {
                gauges: gauges(&format!("{key}.metric"), &own.metric)?,
                each: thousandths(&format!("{key}.threshold"), own.threshold, 0.001)?,
                activation: thousandths(&format!("{key}.activationThreshold"), own.activation_threshold, 0.0)?,
            })
        })?;
        let (min_replicas, polling_s, cooldown_s) = (
            spec.min_replica_count.unwrap_or(0),
            spec.polling_interval.unwrap_or(POLLING_S),
            spec.cooldown_period.unwrap_or(COOLDOWN_S),
        );
        require(
            min_replicas > 0 || targets.iter().any(|target| target.gauges.contains(&Gauge::GatewayQueue)),
            &self.at("keda.minReplicaCount"),
            "the minimum is 0, but the engine's metrics do not exist without a replica, so the pool could never \
             scale up again",
            "set it to 1, or add `gateway_queue` to a trigger's `metric`",
        )?;
        let keda = Keda {
            polling_interval: seconds(&self.at("keda.pollingInterval"), polling_s, 1, LONGEST_INTERVAL_S)?,
            cooldown: seconds(&self.at("keda.cooldownPeriod"), cooldown_s, 0, LONGEST_INTERVAL_S)?,
        };
        let clocks = [spec.sync_period, spec.scrape_interval, spec.startup];
        self.kubernetes(min_replicas, targets, spec.behavior.as_ref(), clocks, Some(keda))
    }

    fn kubernetes(
        &self,
        min_replicas: u32,
        targets: Vec<Target>,
        behavior: Option<&BehaviorSpec>,
        [sync_period, scrape_interval, startup]: [Option<Span>; 3],
        keda: Option<Keda>,
    ) -> Result<AutoscaleConfig> {
        let at = |name: &str| self.at(&format!("{}.{name}", if keda.is_some() { "keda" } else { "hpa" }));
        let resolve = |own: &BehaviorSpec| -> Result<_> {
            let Behavior { up, down } = Behavior::default();
            let up = rules(&at("behavior.scaleUp"), own.scale_up.as_ref(), up)?;
            Ok(Behavior { up, down: rules(&at("behavior.scaleDown"), own.scale_down.as_ref(), down)? })
        };
        let behavior = behavior.map(resolve).transpose()?;
        let scrape_interval = check_interval(&at("scrape_interval"), scrape_interval.unwrap_or(INTERVAL))?;
        Ok(AutoscaleConfig {
            pool: self.pool,
            min_replicas,
            max_replicas: self.spec.max_replicas().expect("an HPA has one, and KEDA a default"),
            interval: sync_period.unwrap_or(INTERVAL),
            cooldown: behavior.as_ref().map_or(hpa::DOWNSCALE_WINDOW, |own| own.down.window),
            startup: startup.unwrap_or(STARTUP),
            controller: Controller::Kubernetes(KubernetesConfig { targets, behavior, scrape_interval, keda }),
        })
    }
}

/// Resolves each item of a list, given its key.
fn each<T, U>(key: &str, items: &[T], resolve: impl Fn(&str, &T) -> Result<U>) -> Result<Vec<U>> {
    let problem = format!("the list has {} items", items.len());
    require((1..=LONGEST_LIST).contains(&items.len()), key, problem, format!("give from 1 to {LONGEST_LIST} items"))?;
    items.iter().enumerate().map(|(position, item)| resolve(&format!("{key}.{position}"), item)).collect()
}

fn gauges(key: &str, MetricNames(names): &MetricNames) -> Result<Vec<Gauge>> {
    each(key, names, |key, name| {
        require(
            names.iter().filter(|other| *other == name).count() == 1,
            key,
            "this metric is given twice",
            "remove the duplicate",
        )?;
        Ok(match name {
            MetricName::NumRequestsWaiting => Gauge::Waiting,
            MetricName::NumRequestsRunning => Gauge::Running,
            MetricName::KvCacheUsagePerc => Gauge::KvUse,
            MetricName::GatewayQueue => Gauge::GatewayQueue,
        })
    })
}

fn thousandths(key: &str, Quantity(value): Quantity, least: f64) -> Result<u64> {
    let exact = within(key, value, least..=1e9)? * 1000.0;
    let problem = "Kubernetes stores this value in whole thousandths";
    require((exact - exact.round()).abs() < 1e-3, key, problem, "give at most three decimals")?;
    Ok(exact.round() as u64)
}

fn seconds(key: &str, value: u32, least: u32, most: u32) -> Result<Span> {
    within(key, value, least..=most).map(|value| Span::SECOND * value.into())
}

fn check_interval(key: &str, interval: Span) -> Result<Span> {
    within(key, interval, Span::from_millis(10)..=Span::SECOND * LONGEST_INTERVAL_S.into())
}

fn rules(key: &str, spec: Option<&RulesSpec>, usual: ScalingRules) -> Result<ScalingRules> {
    let Some(spec) = spec else { return Ok(usual) };
    let limit = |key: &str, own: &PolicySpec| {
        let value = within(&format!("{key}.value"), own.value, 1..=1_000_000)?;
        let step = if own.kind == PolicyKind::Pods { Step::Pods(value) } else { Step::Percent(value) };
        Ok(RateLimit { step, period: seconds(&format!("{key}.periodSeconds"), own.period_seconds, 1, 1800)? })
    };
    let window = |value| seconds(&format!("{key}.stabilizationWindowSeconds"), value, 0, 3600);
    let tolerance = |own| thousandths(&format!("{key}.tolerance"), own, 0.0).map(|own| own as f64 / 1000.0);
    Ok(ScalingRules {
        window: spec.stabilization_window_seconds.map_or(Ok(usual.window), window)?,
        limits: spec.policies.as_ref().map_or(Ok(usual.limits), |own| each(&format!("{key}.policies"), own, limit))?,
        select: match spec.select_policy {
            None | Some(SelectPolicy::Max) => Select::Max,
            Some(SelectPolicy::Min) => Select::Min,
            Some(SelectPolicy::Disabled) => Select::Disabled,
        },
        tolerance: spec.tolerance.map_or(Ok(usual.tolerance), tolerance)?,
    })
}
