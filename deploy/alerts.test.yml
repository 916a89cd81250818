# promtool test rules deploy/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - { series: 'router_route_state{instance="a",route="long",state="holding"}', values: 1+0x10 }
      - { series: 'router_route_state{instance="b",route="long",state="holding"}', values: 0+0x10 }
      - { series: 'router_route_state{instance="a",route="brief",state="holding"}', values: 1 1 1 0+0x7 }
      - { series: 'router_route_state{instance="a",route="stuck",state="halted"}', values: 0 0 1+0x8 }
    alert_rule_test:
      - { eval_time: 2m, alertname: RouterRouteHolding }
      - eval_time: 6m
        alertname: RouterRouteHolding
        exp_alerts:
          - exp_labels: { severity: warning, route: long }
            exp_annotations: { summary: Route long is waiting for a broker. router status says why. }
      - { eval_time: 1m, alertname: RouterRouteHalted }
      - eval_time: 2m
        alertname: RouterRouteHalted
        exp_alerts:
          - exp_labels: { severity: critical, route: stuck }
            exp_annotations: { summary: "Route stuck has halted. Remove the cause, then run router resume." }

  - interval: 1m
    input_series:
      - { series: 'router_messages_total{route="orders",outcome="parked"}', values: 0 0 0 1+0x20 }
      - { series: 'router_messages_total{route="fine",outcome="delivered"}', values: 0+10x23 }
    alert_rule_test:
      - eval_time: 3m
        alertname: RouterParking
        exp_alerts:
          - exp_labels: { severity: warning, route: orders }
            exp_annotations: { summary: Route orders is parking messages. See router parked. }
      - { eval_time: 20m, alertname: RouterParking }

  - interval: 1m
    input_series:
      - { series: 'router_backlog_messages{route="behind"}', values: 2000+100x30 }
      - { series: 'router_backlog_messages{route="recovering"}', values: 9000-100x30 }
      - { series: 'router_backlog_messages{route="small"}', values: 0+1x30 }
      - { series: 'router_backlog_messages{route="resting"}', values: 2000+100x30 }
      - { series: 'router_route_state{route="resting",state="paused"}', values: 1+0x30 }
      - { series: 'router_route_state{route="behind",state="paused"}', values: 0+0x30 }
    alert_rule_test:
      - { eval_time: 10m, alertname: RouterBacklogGrowing }
      - eval_time: 20m
        alertname: RouterBacklogGrowing
        exp_alerts:
          - exp_labels: { severity: warning, route: behind }
            exp_annotations: { summary: Route behind is falling behind its source. }

  - interval: 1m
    input_series:
      - { series: 'router_store_up{instance="a"}', values: 0+0x5 }
      - { series: 'router_store_up{instance="b"}', values: 1 1 1 0 1 1 }
      - { series: 'router_config_last_reload_successful{instance="a"}', values: 1+0x5 }
      - { series: 'router_config_last_reload_successful{instance="b"}', values: 1 0+0x4 }
    alert_rule_test:
      - eval_time: 3m
        alertname: RouterStoreDown
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: "a cannot reach the store, so it cannot park or be paused." }
      - eval_time: 3m
        alertname: RouterReloadRefused
        exp_alerts:
          - exp_labels: { severity: warning, instance: b }
            exp_annotations: { summary: b refused a reload and runs its old routes. router status says why. }
