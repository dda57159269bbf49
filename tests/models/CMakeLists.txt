redco_test(models USES redco_models redco_tasks)
