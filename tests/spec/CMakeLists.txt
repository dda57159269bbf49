redco_test(spec USES redco_spec)
