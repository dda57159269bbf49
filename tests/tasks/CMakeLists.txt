redco_test(tasks USES redco_tasks)
