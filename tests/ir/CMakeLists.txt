redco_test(ir USES redco_ir)
